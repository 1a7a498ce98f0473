"""Routes for the cameras, receivers and retention limits that are set on the settings page."""

import base64
import json
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Any, Literal, cast

import anyio
from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, ValidationError

from shiftwatch.alerts.channel import DeliveryError
from shiftwatch.alerts.factory import validate_receivers
from shiftwatch.alerts.probe import send_test_alert
from shiftwatch.config import page_sections
from shiftwatch.config.alerts import AlertsConfig
from shiftwatch.config.base import Name
from shiftwatch.config.page_sections import SECTION_MODELS, Section
from shiftwatch.config.schema import Config
from shiftwatch.core.errors import UserError
from shiftwatch.core.redaction import redact_secrets
from shiftwatch.ipc.control import DaemonNotRunningError, send_command
from shiftwatch.store import settings
from shiftwatch.web.api_cameras import apply_settings
from shiftwatch.web.context import ADMIN_ONLY, AppContext, AppContextDependency
from shiftwatch.web.scope import ScopeDependency

router = APIRouter(tags=["settings"], dependencies=ADMIN_ONLY)

PREVIEW_TIMEOUT_S = 90


class OnvifLogin(BaseModel):
    service_url: str
    username: str = ""
    password: str = ""


@router.get("/settings")
def list_settings(context: AppContextDependency) -> dict[str, dict[str, dict[str, Any]]]:
    """Items by section and name, without secrets. Each one's `source` is `file` or `page`.

    Only a running daemon reports those of the file.
    """
    file_items = {}
    with suppress(DaemonNotRunningError):
        file_items = send_command(context.data_directory, "describe_file")
    stored = settings.load_settings(context.data_directory).sections
    return {
        section: {
            name: page_sections.describe_item(model.model_validate(item)) | {"source": "page"}
            for name, item in stored.get(section, {}).items()
        }
        | {name: item | {"source": "file"} for name, item in file_items.get(section, {}).items()}
        for section, model in SECTION_MODELS.items()
    }


def _check_name(context: AppContext, section: Section, name: str) -> None:
    if section in ("mqtt", "retention") and name != section:
        raise UserError(f"the only item of this section is named '{section}'")
    items = list_settings(context)
    if items[section].get(name, {}).get("source") == "file":
        raise HTTPException(409, f"'{name}' is set in the configuration file. Change it there")
    receiver_sections = {"notify", "webhooks"}
    if section in receiver_sections and any(
        name in items[other] for other in receiver_sections - {section}
    ):
        raise HTTPException(409, f"another receiver is named '{name}'")


def _check_sections(sections: page_sections.PageSections) -> None:
    config = page_sections.add_page_sections(Config(), sections)
    try:  # applies the limits on counts and names
        Config(cameras=config.cameras, alerts=AlertsConfig(**dict(config.alerts)))
    except ValidationError as error:
        raise UserError(page_sections.describe_validation_error(error)) from None


@router.put("/settings/{section}")
def save_item(
    context: AppContextDependency,
    scope: ScopeDependency,
    section: Section,
    name: Name,
    changes: dict[str, Any],
) -> dict[str, bool]:
    """Add or change an item. Its keys are those of the configuration file.

    An omitted key keeps its value, and null restores its default.
    """
    _check_name(context, section, name)
    if section == "notify" and changes.get("url"):
        item = page_sections.update_item(section, {}, {"url": changes["url"]})
        validate_receivers(AlertsConfig.model_validate({section: {name: item}}))
    with settings.edit_settings(context.data_directory) as stored:
        items = stored.sections.setdefault(section, {})
        items[name] = page_sections.update_item(section, items.get(name, {}), changes)
        _check_sections(stored.sections)
    scope.record_action("changed settings", detail=f"{section} > {name}: {', '.join(changes)}")
    return apply_settings(context)


@router.delete("/settings/{section}")
def delete_item(
    context: AppContextDependency, scope: ScopeDependency, section: Section, name: Name
) -> dict[str, bool]:
    """A camera's events, masks and baseline are kept."""
    with settings.edit_settings(context.data_directory) as stored:
        if stored.sections.get(section, {}).pop(name, None) is None:
            raise HTTPException(404, f"'{name}' was not set on the settings page")
    scope.record_action("changed settings", detail=f"{section} > {name}: removed")
    return apply_settings(context)


@router.post("/settings/cameras/test")
async def test_camera(
    context: AppContextDependency, changes: dict[str, Any], name: str = ""
) -> dict[str, Any]:
    """Read one frame, as a Base64 JPEG, with `changes` applied to the camera `name`."""
    stored = await anyio.to_thread.run_sync(settings.load_settings, context.data_directory)
    item = page_sections.update_item(
        "cameras", stored.sections.get("cameras", {}).get(name, {}), changes
    )
    command = [
        sys.executable,
        "-P",
        "-m",
        "shiftwatch.offline.preview",
        str(context.data_directory),
    ]
    with anyio.move_on_after(PREVIEW_TIMEOUT_S):
        process = await anyio.run_process(
            command, input=json.dumps(item).encode(), stderr=subprocess.DEVNULL, check=False
        )
        result: dict[str, Any] = json.loads(
            process.stdout or '{"error": "its video cannot be read"}'
        )
        if "error" in result:
            raise UserError(result["error"])
        return result
    raise UserError("the camera sent no picture in time")


def _get_test_picture(context: AppContext, cameras: tuple[str, ...]) -> bytes | None:
    for camera in context.get_status()["cameras"]:
        if not cameras or camera["name"] in cameras:
            with suppress(UserError):
                if encoded := send_command(
                    context.data_directory, "snapshot", camera=camera["name"]
                ):
                    return base64.b64decode(encoded)
    return None


@router.post("/settings/{section}/test", status_code=204)
def test_receiver(
    context: AppContextDependency, section: Literal["notify", "webhooks", "mqtt"], name: Name
) -> None:
    """Send a test alert with a live picture to a receiver that was set on the page."""
    sections = settings.load_settings(context.data_directory).sections
    receiver = page_sections.add_page_sections(Config(), sections).alerts.receivers.get(name)
    if not receiver:
        raise HTTPException(404, f"'{name}' was not set on the settings page")
    site = cast(str, context.get_status().get("site") or socket.gethostname())
    try:
        send_test_alert(receiver, site, _get_test_picture(context, receiver.cameras))
    except DeliveryError as error:
        raise UserError(redact_secrets(f"the test was not delivered: {error}")) from None


@router.post("/onvif/discover")
def discover_cameras() -> list[dict[str, str]]:
    """The ONVIF cameras on the local network."""
    from shiftwatch.discovery.probing import discover_devices

    return [asdict(device) for device in discover_devices()]


@router.post("/onvif/streams")
def choose_camera_streams(login: OnvifLogin) -> dict[str, str]:
    """A camera's `url` for analysis and its `clip_url`."""
    from shiftwatch.discovery.streams import choose_streams

    return choose_streams(login.service_url, login.username, login.password)
