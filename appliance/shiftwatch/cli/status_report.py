"""Reads and prints camera status: from the daemon, or from the database if none is running."""

from datetime import datetime
from pathlib import Path
from typing import Any

from shiftwatch.cli.output import print_table
from shiftwatch.core.clock import format_local_time
from shiftwatch.core.time_text import format_duration
from shiftwatch.ipc.control import DaemonNotRunningError, send_command


def read_status(data_directory: Path) -> dict[str, Any]:
    try:
        return dict(send_command(data_directory, "status"))
    except DaemonNotRunningError:
        # Imported lazily: querying a running daemon does not need SQLAlchemy.
        from shiftwatch.store.arming import get_arming
        from shiftwatch.store.database import Database
        from shiftwatch.store.history import load_counters
        from shiftwatch.store.settings import load_settings

        with Database(data_directory) as database, database.open_connection() as connection:
            cameras = [{**counters, "state": "stopped"} for counters in load_counters(connection)]
        stored = load_settings(data_directory)
        for camera in cameras:
            camera["images_withheld"] = stored.is_withheld(camera["name"])
            camera.update(get_arming(data_directory, camera["name"]))
        return {"running": False, "cameras": cameras}


def _format_camera_row(camera: dict[str, Any]) -> tuple[object, ...]:
    state = camera["state"]
    if state == "learning" and camera["armed"]:
        state += " (armed)"
    learnt = format_duration(camera["learnt_s"]) if "learnt_s" in camera else ""
    counters = camera["frames_analysed"], camera["frames_dropped"]
    return camera["name"], state, *counters, learnt, camera.get("detail") or ""


def _list_camera_warnings(camera: dict[str, Any]) -> list[str]:
    warnings = []
    if camera.get("arming") == "disarmed":
        warnings.append("it is disarmed, so anomalies and rules send no alert")
    if snoozed_until := camera.get("snoozed_until"):
        until = format_local_time(datetime.fromisoformat(snoozed_until).timestamp())
        warnings.append(f"it is snoozed until {until}")
    if camera["state"] == "dark":
        warnings.append("it is too dark to analyse, which is usual at this time")
    if camera.get("view_changed"):
        warnings.append(
            "its view has changed and is not analysed. "
            "Turn the camera back, or accept the new view on its page"
        )
    if adapted_at := camera.get("adapted_at"):
        since = format_local_time(datetime.fromisoformat(adapted_at).timestamp())
        warnings.append(
            f"since {since}, repeated alarms are being learnt as usual and may no longer alert. "
            "Undo this on its page"
        )
    if camera.get("images_withheld"):
        warnings.append(
            "its privacy masks may have been lost, so no image is stored or shown. "
            "Confirm the masks on its page"
        )
    return warnings


def print_device_status(status: dict[str, Any]) -> None:
    print(f"Running with {status['backend']}." if status["running"] else "Not running.")
    if status.get("problem"):
        print(f"Problem: {status['problem']}.")
    if status.get("hub"):
        print(f"Hub: {status['hub']}.")
    if status["cameras"]:
        header = ("CAMERA", "STATE", "ANALYSED", "DROPPED", "LEARNT", "")
        print_table(header, map(_format_camera_row, status["cameras"]))
    for camera in status["cameras"]:
        for warning in _list_camera_warnings(camera):
            print(f"{camera['name']}: {warning}.")
