"""The fields of a camera's status."""

from typing import Any

from shiftwatch.config.cameras import CameraConfig


def build_idle_status(
    name: str, config: CameraConfig, withhold_images: bool, state: str, detail: str | None
) -> dict[str, Any]:
    """Returns the status of a camera that has analysed nothing. A runner adds its own values."""
    return {
        "name": name,
        "state": state,
        "detail": detail,
        "armed": False,
        "learnt_s": 0.0,
        "view_changed": False,
        "adapted_at": None,
        "images_withheld": withhold_images,
        "zones": {},
        "tracks": [],
        "last_video_at": None,
        "is_login_refused": False,
        "score": 0.0,
        "frames_analysed": 0,
        "frames_dropped": 0,
        "lag_ms": 0,
        "frames_damaged": 0,
        "timestamps_repaired": 0,
        "connections": 0,
        "rule_set": config.model_dump(
            mode="json", include={"zones", "lines", "rules"}, exclude_unset=True
        ),
        **config.model_dump(include={"alerts_per_day", "ignore", "privacy"}),
    }
