"""Camera routes. `name` is a query parameter because it may contain any character."""

import base64
import subprocess
import sys
import time
from typing import Any

import anyio
from fastapi import APIRouter, HTTPException, Response
from pydantic import FiniteFloat, ValidationError

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.config.page_sections import describe_validation_error
from shiftwatch.config.rules import RuleSetConfig
from shiftwatch.core.clock import format_local_time
from shiftwatch.core.errors import UserError
from shiftwatch.ipc.control import DaemonNotRunningError, send_command
from shiftwatch.store import aggregates, arming, settings
from shiftwatch.web import last_frame, schemas
from shiftwatch.web.context import ADMIN_ONLY, AppContext, AppContextDependency
from shiftwatch.web.scope import ScopeDependency, UserScope

router = APIRouter(tags=["cameras"])

WEEK_S = 7 * 86_400
SENSITIVITY_LEVELS = (0.1, 0.2, 0.5, 1, 2, 3, 5, 10, 20, 30, 50, 100, 200, 500)


@router.get("/cameras")
def list_cameras(context: AppContextDependency, scope: ScopeDependency) -> dict[str, Any]:
    """The output of `shiftwatch status`, plus each camera's stored `settings` and version."""
    status = context.get_status()
    live_statuses = {camera["name"]: camera for camera in status["cameras"]}
    with context.open_connection() as connection:
        names = dict.fromkeys([*live_statuses, *aggregates.list_camera_names(connection)])
    stored = settings.load_settings(context.data_directory)
    camera_statuses = [
        {
            "name": name,
            "state": "stopped",
            "view_changed": False,
            "adapted_at": None,
            **live_statuses.get(name, {}),
            **arming.get_arming(context.data_directory, name),
            "images_withheld": stored.is_withheld(name),
            "settings": stored.get_overrides(name),
            "settings_version": stored.get_version(name),
        }
        for name in names
        if scope.principal.can_view(name)
    ]
    if scope.principal.cameras and status.get("problem"):  # it may name other cameras
        status["problem"] = "the device reports a problem, which an admin can see"
    return status | {"cameras": camera_statuses, "local_time": format_local_time(time.time())}


def find_camera(context: AppContext, scope: UserScope, name: str) -> dict[str, Any]:
    for camera in list_cameras(context, scope)["cameras"]:
        if camera["name"] == name:
            return dict(camera)
    raise HTTPException(404, f"there is no camera named '{name}'")


@router.get("/camera/snapshot.jpg", response_class=Response)
def get_snapshot(context: AppContextDependency, scope: ScopeDependency, name: str) -> Response:
    """The latest frame, with privacy masks applied."""
    scope.require_camera(name)
    jpeg = base64.b64decode(send_command(context.data_directory, "snapshot", camera=name))
    if not jpeg:
        raise HTTPException(503, "no current frame is available from this camera")
    return Response(jpeg, media_type="image/jpeg")


@router.get("/camera/last-frame.jpg", response_class=Response)
def get_last_frame(context: AppContextDependency, scope: ScopeDependency, name: str) -> Response:
    """A frame of the camera's latest event, with the current privacy masks applied."""
    jpeg = last_frame.render_last_frame(context, find_camera(context, scope, name))
    if not jpeg:
        raise HTTPException(404, "no stored frame of this camera can be shown")
    return Response(jpeg, media_type="image/jpeg")


@router.get("/camera/sensitivity")
def get_sensitivity(
    context: AppContextDependency, scope: ScopeDependency, name: str
) -> schemas.Sensitivity:
    """Count the past week's minutes that would have alerted at each `alerts_per_day`."""
    levels = sorted({*SENSITIVITY_LEVELS, get_alerts_per_day(find_camera(context, scope, name))})
    with context.open_connection() as connection:
        minutes, counts = aggregates.count_alerts_by_sensitivity(
            connection, name, time.time() - WEEK_S, levels
        )
    estimates = [
        schemas.Level(alerts_per_day=level, alerts=count)
        for level, count in zip(levels, counts, strict=True)
    ]
    return schemas.Sensitivity(minutes=minutes, levels=estimates)


def get_alerts_per_day(camera: dict[str, Any]) -> float:
    configured_rate = camera.get("alerts_per_day") or camera["settings"].get("alerts_per_day")
    return float(configured_rate or AnalysisConfig().alerts_per_day)


def apply_settings(context: AppContext) -> dict[str, bool]:
    try:
        send_command(context.data_directory, "apply_settings")
    except DaemonNotRunningError:
        return {"applied": False}
    except UserError as error:
        raise HTTPException(409, f"saved, but not yet in use: {error}") from None
    return {"applied": True}


def get_file_settings(camera: dict[str, Any]) -> dict[str, Any]:
    """Returns the masks, zones, lines and rules that are in use, and not stored by the page."""
    stored, rule_set = camera["settings"], camera.get("rule_set", {})
    masks = {
        kind: [mask for mask in camera.get(kind, []) if mask not in stored.get(kind, [])]
        for kind in ("ignore", "privacy")
    }
    return masks | {
        kind: {
            name: item
            for name, item in rule_set.get(kind, {}).items()
            if name not in stored.get(kind, {})
        }
        for kind in RuleSetConfig.model_fields
    }


def _check_rules(camera: dict[str, Any], changes: schemas.Scene) -> None:
    if not changes.model_fields_set & RuleSetConfig.model_fields.keys():
        return
    file_settings = get_file_settings(camera)
    stored = camera["settings"] | changes.model_dump(mode="json", exclude_unset=True)
    merged = {}
    for kind in RuleSetConfig.model_fields:
        if names := file_settings[kind].keys() & stored.get(kind, {}).keys():
            raise UserError(f"the configuration file already uses the name '{min(names)}'")
        merged[kind] = file_settings[kind] | stored.get(kind, {})
    try:
        RuleSetConfig.model_validate(merged)
    except ValidationError as error:
        raise UserError(describe_validation_error(error)) from None


def _describe_changes(changes: schemas.Scene) -> str:
    parts = []
    for key, value in changes.model_dump(exclude_unset=True).items():
        if isinstance(value, dict):
            value = ", ".join(value) or "none"
        parts.append(
            f"{key}: {len(value)} mask(s)" if isinstance(value, tuple) else f"{key}: {value}"
        )
    return "; ".join(parts)


@router.patch("/camera/settings", dependencies=ADMIN_ONLY)
def change_settings(
    context: AppContextDependency,
    scope: ScopeDependency,
    name: str,
    changes: schemas.Scene,
    version: str | None = None,
) -> dict[str, bool]:
    """Omitted fields are unchanged. Shapes and rules add to those of the configuration file.

    `version` is the camera's `settings_version`, which is required to remove a privacy mask.
    The status is 409 if it is outdated. `applied` is false if no daemon is running.
    """
    _check_rules(find_camera(context, scope, name), changes)
    try:
        settings.save_overrides(context.database, name, changes, version)
    except settings.SettingsConflictError as error:
        raise HTTPException(409, str(error)) from None
    scope.record_action("changed settings", name, _describe_changes(changes))
    return apply_settings(context)


@router.post("/camera/confirm-masks", dependencies=ADMIN_ONLY)
def confirm_masks(
    context: AppContextDependency, scope: ScopeDependency, name: str
) -> dict[str, bool]:
    """Confirm that the camera's privacy masks are complete, which ends `images_withheld`."""
    find_camera(context, scope, name)
    settings.confirm_masks(context.data_directory, name)
    scope.record_action("confirmed masks", name)
    return apply_settings(context)


@router.post("/camera/apply-masks", dependencies=ADMIN_ONLY)
async def apply_masks(
    context: AppContextDependency, scope: ScopeDependency, name: str
) -> dict[str, str]:
    """Irreversibly apply the privacy masks to stored events. Responds when it has finished."""
    await anyio.to_thread.run_sync(find_camera, context, scope, name)
    # A subprocess keeps the video encoder's memory and CPU time out of the web server.
    command = [sys.executable, "-m", "shiftwatch", "cameras", "apply-masks"]
    command += ["--data", str(context.data_directory), "--", name]
    scope.record_action("requested masking", name)
    async with context.mask_job_lock:
        result = await anyio.run_process(command, stdin=subprocess.DEVNULL, check=False)
    if result.returncode:
        last_line = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise HTTPException(409, f"masking failed: {last_line.removeprefix('Error: ')}")
    return {"detail": result.stdout.decode(errors="replace").strip()}


@router.post("/camera/accept-view", dependencies=ADMIN_ONLY, status_code=204)
def accept_view(context: AppContextDependency, scope: ScopeDependency, name: str) -> None:
    """Accept the new view of a camera that was turned, which ends `view_changed`."""
    send_command(context.data_directory, "accept_view", camera=name)
    scope.record_action("accepted view", name)


@router.post("/camera/undo-adaptation", dependencies=ADMIN_ONLY, status_code=204)
def undo_adaptation(context: AppContextDependency, scope: ScopeDependency, name: str) -> None:
    """Restore the baseline from before `adapted_at`, so that the repeated activity alerts again."""
    send_command(context.data_directory, "undo_adaptation", camera=name)
    scope.record_action("undid adaptation", name)


@router.post("/arming", dependencies=ADMIN_ONLY, status_code=204)
def set_arming(
    context: AppContextDependency,
    scope: ScopeDependency,
    state: arming.ArmingState,
    name: str | None = None,
    duration_s: FiniteFloat = 0,
) -> None:
    """Arm, disarm or snooze one camera, or all without `name`. A snooze needs `duration_s`."""
    if name is not None:
        find_camera(context, scope, name)
    arming.set_arming(context.data_directory, name, state, duration_s, scope.actor)


@router.post("/camera/relearn", dependencies=ADMIN_ONLY, status_code=204, name="relearn")
def reset_baseline(context: AppContextDependency, scope: ScopeDependency, name: str) -> None:
    """Discard the camera's baseline and learn a new one."""
    send_command(context.data_directory, "relearn", camera=name)
    scope.record_action("reset baseline", name)
