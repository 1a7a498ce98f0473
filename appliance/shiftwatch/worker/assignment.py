"""What the daemon asks of a process that hosts cameras. It imports no analysis code."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from shiftwatch.config.cameras import CameraConfig

type CameraAction = Literal[
    "render_snapshot",
    "save_baseline",
    "reload_baseline",
    "reset_baseline",
    "accept_view",
    "undo_adaptation",
]


@dataclass(frozen=True)
class CameraAssignment:
    config: CameraConfig
    bundle_directory: Path | None
    bundle_digest: str
    withhold_images: bool


class Host(Protocol):
    def apply_assignments(self, assignments: Mapping[str, CameraAssignment]) -> None:
        """Updates and starts cameras. It stops none."""

    def stop_cameras(self, keep: Collection[str]) -> None:
        """Waits until the others have submitted their open events and their baselines."""

    def run_action(self, camera: str, action: CameraAction) -> Any: ...

    def submit_deferred_writes(self) -> None: ...

    def list_statuses(self) -> list[dict[str, Any]]: ...

    def describe_backends(self) -> list[str]: ...

    def is_stalled(self) -> bool: ...

    def close(self) -> None: ...
