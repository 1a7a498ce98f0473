"""Selects the files that `learn` and `scan` can read, and reports the others."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shiftwatch.core.errors import UserError
from shiftwatch.video.files import VideoFile, find_videos

log = logging.getLogger(__name__)


@dataclass
class InputFiles:
    rate_hz: float | None
    """The frame rate of files that have no timestamps."""
    durations_s: dict[Path, float] = field(default_factory=dict)
    """The readable videos, in order."""
    unreadable_paths: list[Path] = field(default_factory=list)
    other_paths: list[Path] = field(default_factory=list)

    def log_skipped_paths(self) -> None:
        if paths := self.unreadable_paths:
            log.warning("Skipped %d unreadable: %s", len(paths), ", ".join(map(str, paths)))
        counts = Counter(
            f"{path.name}/" if path.is_dir() else f"*{path.suffix}" if path.suffix else path.name
            for path in self.other_paths
        )
        if counts:
            names = ", ".join(f"{name} ({count})" for name, count in sorted(counts.items()))
            log.info("Skipped as hidden, inaccessible or not video: %s", names)


def select_input_files(paths: Sequence[Path], rate_hz: float | None) -> InputFiles:
    """An unreadable file is an error if it is in `paths` itself, or if no file is readable."""
    inputs = InputFiles(rate_hz)
    for path in find_videos(paths, inputs.other_paths.append):
        try:
            with VideoFile(path, rate_hz) as video:
                next(video.read_frames())
                inputs.durations_s[path] = video.duration_s
        except UserError as error:
            if path in paths:
                raise
            log.warning("%s (skipped)", error)
            inputs.unreadable_paths.append(path)
    if not inputs.durations_s:
        raise UserError(f"none of the {len(inputs.unreadable_paths)} video(s) can be read")
    return inputs
