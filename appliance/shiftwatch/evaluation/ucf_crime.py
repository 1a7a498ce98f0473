"""Reads the official files of UCF-Crime, and of UCFCrime2Local, which labels some of its videos."""

import logging
import math
import re
from pathlib import Path

from shiftwatch.core.errors import UserError
from shiftwatch.core.records import NORMAL_LABEL
from shiftwatch.evaluation.ground_truth import Incident, LabelledClip
from shiftwatch.video.files import find_videos

log = logging.getLogger(__name__)

ANNOTATION_PATTERN = "Temporal_Anomaly_Annotation*.txt"
VideoKey = tuple[str, str]
"""A video's class and number. The rest of its name differs between the official files."""


def _parse_video_key(text: str) -> VideoKey:
    match = re.match(r"([a-z]+)\D*(\d+)", re.split(r"[/\\]", text)[-1].lower())
    return (match[1], match[2]) if match else (text, "")


def _read_fields(path: Path) -> list[list[str]]:
    try:
        return [line.split() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text") from None


def _read_incident_ranges(annotation_path: Path) -> dict[VideoKey, tuple[Incident, ...]]:
    """Parse lines of a name, a class and two 1-based frame ranges, where -1 -1 is no range."""
    incidents_by_key = {}
    for text, *rest in _read_fields(annotation_path):
        if len(rest) != 5 or not all(re.fullmatch(r"-1|\d+", field) for field in rest[1:]):
            raise UserError(
                f"{annotation_path}: the line for {text} needs a class and four numbers"
            )
        key = _parse_video_key(text)
        frame_indices = [int(field) - 1 for field in rest[1:]]
        pairs = (frame_indices[:2], frame_indices[2:])
        incidents_by_key[key] = tuple(
            Incident(first, last, label=rest[0].lower()) for first, last in pairs if last >= 0
        )
    return incidents_by_key


def _read_box_incidents(path: Path, label: str) -> tuple[Incident, ...]:
    """Parse a UCFCrime2Local file: field 5 is the frame, field 6 is 1 if the box is not visible."""
    try:
        frames = {int(cells[5]) for cells in _read_fields(path) if not int(cells[6])}
    except ValueError, IndexError:
        raise UserError(f"{path} is not one of UCFCrime2Local's annotation files") from None
    firsts = sorted(frame for frame in frames if frame - 1 not in frames)
    lasts = sorted(frame for frame in frames if frame + 1 not in frames)
    return tuple(
        Incident(first, last, label=label) for first, last in zip(firsts, lasts, strict=True)
    )


def _match_videos(
    incidents_by_key: dict[VideoKey, tuple[Incident, ...]], split_path: Path, directory: Path
) -> list[LabelledClip]:
    videos = {_parse_video_key(video.name): video for video in find_videos([directory])}
    clips = [
        LabelledClip(videos[key], incidents)
        for key, incidents in incidents_by_key.items()
        if key in videos
    ]
    if not clips:
        raise UserError(f"none of the videos named in {split_path} is under {directory}")
    if len(clips) < len(incidents_by_key):
        log.warning(
            "only %d of the %d videos in %s are present",
            len(clips),
            len(incidents_by_key),
            split_path.name,
        )
    return clips


def read_test_set(annotation_path: Path, directory: Path) -> list[LabelledClip]:
    return _match_videos(_read_incident_ranges(annotation_path), annotation_path, directory)


def read_split(split_path: Path, directory: Path | None = None) -> list[LabelledClip]:
    """Read the videos of one split file. An incident without a range spans its whole video."""
    directory = directory or split_path.resolve().parent.parent
    annotation_path = next(directory.rglob(ANNOTATION_PATTERN), None)
    ranges = _read_incident_ranges(annotation_path) if annotation_path else {}
    box_paths = {_parse_video_key(path.name): path for path in directory.rglob("*[0-9].txt")}
    incidents_by_key = {}
    for key in (_parse_video_key(cells[0]) for cells in _read_fields(split_path)):
        if key[0] == NORMAL_LABEL:
            incidents_by_key[key] = tuple[Incident, ...]()
        else:
            box_incidents = _read_box_incidents(box_paths[key], key[0]) if key in box_paths else ()
            incidents_by_key[key] = (
                box_incidents or ranges.get(key) or (Incident(0, math.inf, label=key[0]),)
            )
    return _match_videos(incidents_by_key, split_path, directory)
