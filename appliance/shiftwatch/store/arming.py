"""Which cameras are disarmed or snoozed. It is a file, so that it works without the database."""

import time
from pathlib import Path
from typing import Literal, TypedDict

from pydantic import BaseModel, TypeAdapter, ValidationError

from shiftwatch.core.clock import format_rfc3339
from shiftwatch.core.data_directory import lock_path, replace_file
from shiftwatch.core.errors import UserError
from shiftwatch.core.time_text import format_duration
from shiftwatch.store.audit import record_action

type ArmingState = Literal["armed", "disarmed", "snoozed"]

ARMING_FILE = "arming.json"
MAX_SNOOZE_S = 30 * 86_400
_SITE_KEY = ""


class ArmingStatus(TypedDict):
    arming: ArmingState
    snoozed_until: str | None


class _Entry(BaseModel):
    state: ArmingState
    set_at: float
    duration_s: float


_ENTRIES = TypeAdapter(dict[str, _Entry])


def _load_entries(data_directory: Path) -> dict[str, _Entry]:
    """A missing or damaged file arms every camera."""
    try:
        return _ENTRIES.validate_json((data_directory / ARMING_FILE).read_bytes())
    except OSError, ValidationError:
        return {}


def get_arming(data_directory: Path, camera: str) -> ArmingStatus:
    entries = _load_entries(data_directory)
    entry = entries.get(camera) or entries.get(_SITE_KEY)
    # A clock that steps back ends a snooze, instead of extending it.
    if entry and entry.state == "snoozed" and -1 < time.time() - entry.set_at < entry.duration_s:
        snoozed_until = format_rfc3339(entry.set_at + entry.duration_s)
        return {"arming": "snoozed", "snoozed_until": snoozed_until}
    is_disarmed = entry and entry.state == "disarmed"
    return {"arming": "disarmed" if is_disarmed else "armed", "snoozed_until": None}


def set_arming(
    data_directory: Path,
    camera: str | None,
    state: ArmingState,
    duration_s: float = 0,
    actor: str | None = None,
) -> None:
    """If `camera` is None, `state` replaces that of every camera."""
    if state == "snoozed" and not 0 < duration_s <= MAX_SNOOZE_S:
        raise UserError("a snooze lasts more than 0 s and at most 30 days")
    with lock_path(data_directory):
        entries = _load_entries(data_directory) if camera else {}
        entry = _Entry(state=state, set_at=time.time(), duration_s=duration_s)
        entries[camera or _SITE_KEY] = entry
        replace_file(data_directory / ARMING_FILE, _ENTRIES.dump_json(entries))
    detail = format_duration(duration_s) if state == "snoozed" else ""
    record_action(data_directory, actor, state, camera or "", detail)
