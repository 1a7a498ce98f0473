"""Applies privacy masks to frames and clips that were stored before the masks existed."""

import logging
import os
from collections.abc import Collection
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
from av.video.stream import VideoStream
from sqlalchemy import false, select, update

from shiftwatch.core.data_directory import sync_directory
from shiftwatch.core.errors import UserError
from shiftwatch.events.frame_renderer import FrameRenderer
from shiftwatch.features.jpeg_masks import mask_jpeg
from shiftwatch.features.masks import Polygon
from shiftwatch.store.database import Database
from shiftwatch.store.queries import get_clip_path, read_events
from shiftwatch.store.schema import events, frames
from shiftwatch.video.geometry import UPRIGHT, Geometry, Orientation
from shiftwatch.video.sampling import Scaler

log = logging.getLogger(__name__)

_MAX_SIDE = 8192
_TIME_BASE = Fraction(1, 90_000)
_ENCODER_OPTIONS = {"preset": "veryfast", "tune": "zerolatency", "crf": "23", "g": "20"}


def write_masked_clip(input_path: Path, output_path: Path, polygons: tuple[Polygon, ...]) -> None:
    """Transcodes to H.264 with the displayed size and the same timestamps. Raises UserError."""
    output_stream: VideoStream | None = None
    previous_pts = -1
    scaler, renderer = Scaler(), FrameRenderer(polygons)
    try:
        with (
            av.open(input_path) as source,
            av.open(output_path, "w", "mp4", container_options={"movflags": "faststart"}) as output,
        ):
            stream = source.streams.video[0]
            geometry = Geometry.read_container(stream)
            for frame in source.decode(stream):
                if frame.key_frame:
                    geometry = geometry.merge_keyframe(frame, stream.cctx)
                displayed = scaler.apply_geometry(frame, geometry, _MAX_SIDE)
                pixels = renderer.render_pixels(displayed, (displayed.width, displayed.height))
                masked_frame = av.VideoFrame.from_ndarray(pixels, "bgr24")
                if not output_stream:
                    rate = stream.guessed_rate
                    output_stream = output.add_stream("h264", rate, _ENCODER_OPTIONS)
                    encoder = output_stream.codec_context
                    encoder.width = masked_frame.width + masked_frame.width % 2
                    encoder.height = masked_frame.height + masked_frame.height % 2
                    encoder.time_base = _TIME_BASE
                previous_pts = max(round((frame.time or 0) / _TIME_BASE), previous_pts + 1)
                masked_frame.pts, masked_frame.time_base = previous_pts, _TIME_BASE
                output.mux(output_stream.encode(masked_frame))
            if not output_stream:
                raise UserError("its clip has no frame that can be decoded")
            output.mux(output_stream.encode(None))
    except av.FFmpegError as error:
        output_path.unlink(missing_ok=True)
        raise UserError(f"its clip cannot be transcoded: {error.strerror}") from None


def _read_clip_orientation(clip_path: Path | None) -> Orientation:
    with suppress(av.FFmpegError, IndexError):  # `_mask_clip` reports a damaged clip
        if clip_path:
            with av.open(clip_path) as container:
                stream = container.streams.video[0]
                geometry = Geometry.read_container(stream)
                for frame in container.decode(stream):
                    return geometry.merge_keyframe(frame, stream.cctx).orientation
    return UPRIGHT


def _mask_frames(database: Database, event_id: str, polygons: tuple[Polygon, ...]) -> None:
    with database.open_connection() as connection:
        query = select(frames.c.number, frames.c.jpeg).filter_by(event_id=event_id)
        rows = connection.execute(query).all()
    jpegs = {number: mask_jpeg(jpeg, polygons) if jpeg else None for number, jpeg in rows}
    with database.begin_transaction() as connection:
        connection.exec_driver_sql("PRAGMA secure_delete = ON")  # Zeroes the freed pages.
        for number, jpeg in jpegs.items():
            statement = update(frames).filter_by(event_id=event_id, number=number)
            connection.execute(statement.values(jpeg=jpeg or b""))


def _mask_clip(
    database: Database, event_id: str, clip_path: Path, polygons: tuple[Polygon, ...]
) -> None:
    temporary_path = clip_path.with_suffix(".tmp")
    try:
        write_masked_clip(clip_path, temporary_path, polygons)
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
        with database.begin_transaction() as connection:
            statement = update(events).filter_by(id=event_id).where(events.c.clip.is_not(None))
            clip_bytes = temporary_path.stat().st_size
            # Retention may have deleted the clip meanwhile.
            if connection.execute(statement.values(clip_bytes=clip_bytes)).rowcount:
                temporary_path.replace(clip_path)
                sync_directory(clip_path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def apply_masks_to_events(
    database: Database, cameras: Collection[str], polygons: tuple[Polygon, ...]
) -> tuple[int, int]:
    """Irreversibly masks the finished events of `cameras`.

    Returns the number of events that were masked, and the number that could not be.
    """
    is_selected = events.c.camera.in_(cameras)
    with database.open_connection() as connection:
        finished_events = read_events(connection, is_selected, events.c.ongoing == false())
        ongoing_events = read_events(connection, is_selected, events.c.ongoing != false())
    for event in ongoing_events:
        log.warning("event %s is not masked: it is still ongoing", event.id)
    masked_count = 0
    for event in finished_events:
        clip_path = get_clip_path(database.directory, event)
        # Only version 0.1.0 stored clips with a rotation, and their frames without it.
        to_coded = _read_clip_orientation(clip_path).compute_inverse()
        _mask_frames(database, event.id, tuple(map(to_coded.transform_polygon, polygons)))
        try:
            if clip_path:
                _mask_clip(database, event.id, clip_path, polygons)
            masked_count += 1
        except UserError as error:
            log.warning("event %s is not masked: %s", event.id, error)
    with database.open_connection() as connection:
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
    return masked_count, len(finished_events) + len(ongoing_events) - masked_count
