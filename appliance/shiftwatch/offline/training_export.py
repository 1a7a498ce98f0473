"""Exports reviewed events as a data set for `shiftwatch train`."""

import csv
import logging
import re
import shutil
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import av
import cv2
import numpy as np
from sqlalchemy import Connection

from shiftwatch.core.errors import UserError
from shiftwatch.core.records import NORMAL_LABEL
from shiftwatch.offline.camera_settings import get_export_masks
from shiftwatch.offline.stored_masks import write_masked_clip
from shiftwatch.store.queries import Event, get_clip_path, get_frames, get_jpeg
from shiftwatch.store.settings import load_settings
from shiftwatch.video.files import VideoFile
from shiftwatch.video.sampling import LUMA_HEIGHT, LUMA_WIDTH, Scaler

log = logging.getLogger(__name__)

# The labelled range starts this long before the alarm, to include the incident's onset.
ONSET_S = 1.0


def _get_class_name(event: Event) -> str:
    """Return the event's class, restricted to characters that are safe in a path and a CSV cell."""
    if event.verdict == "false":
        return NORMAL_LABEL
    words = re.findall(r"[^\W_]+", (event.verdict_label or event.label).lower())
    return "-".join(words)[:50] or "anomaly"


def _find_event_start_s(connection: Connection, event: Event, clip_path: Path) -> float:
    """Return the event's start time within its clip.

    A clip starts at an arbitrary keyframe before the pre-roll, so the event's first stored
    frame is located in it by image distance.
    """
    frames = get_frames(connection, event.id)
    if not frames:
        raise UserError("it has no frames")
    jpeg = np.frombuffer(get_jpeg(connection, event.id, frames[0].number) or b"", np.uint8)
    first_frame = av.VideoFrame.from_ndarray(
        np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), np.uint8), "bgr24"
    )
    luma = Scaler().resize_to_array(first_frame, LUMA_WIDTH, LUMA_HEIGHT, "gray")
    with VideoFile(clip_path) as video:
        best_match = min(video.read_frames(), key=lambda frame: cv2.norm(frame.luma, luma))
    return best_match.time_s - (frames[0].taken_at - event.started_at)


def write_training_directory(
    connection: Connection, clips_root: Path, events: Iterable[Event], output_directory: Path
) -> Counter[str]:
    """Copy the clips and write labels.csv. Return the clip count per class."""
    stored = load_settings(clips_root)
    rows = []
    for event in events:
        privacy_masks = get_export_masks(stored, event.camera)
        label = _get_class_name(event)
        time_range = ["", ""]
        try:
            if not (clip_path := get_clip_path(clips_root, event)):
                raise UserError("it has no clip")
            if label != NORMAL_LABEL:
                start_s = _find_event_start_s(connection, event, clip_path)
                end_s = start_s + event.ended_at - event.started_at
                time_range = [f"{max(start_s - ONSET_S, 0):.1f}", f"{end_s:.1f}"]
            output_path = output_directory / label / f"{event.id}.mp4"
            output_path.parent.mkdir(parents=True, exist_ok=True)
            if privacy_masks:  # The clip may predate them.
                write_masked_clip(clip_path, output_path, privacy_masks)
            else:
                shutil.copyfile(clip_path, output_path)
        except UserError as error:
            log.warning("skipped event %s: %s", event.id, error)
            continue
        # Events of one camera and hour are grouped, because they share people and frames.
        source = zlib.crc32((event.file or f"{event.camera}{event.started_at // 3600}").encode())
        rows.append([f"{label}/{event.id}.mp4", label, *time_range, str(source)])
    if not rows:
        raise UserError("no reviewed anomaly with a clip matches. Mark some with `events label`")
    with (output_directory / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        header = ["file", "label", "start_s", "end_s", "source"]
        csv.writer(file, lineterminator="\n").writerows([header, *rows])
    return Counter(row[1] for row in rows)
