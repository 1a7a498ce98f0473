"""A disk cache of preprocessed video frames."""

import hashlib
import inspect
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
from rich.console import Console
from rich.progress import track

from shiftwatch.core.arrays import Float32Array, Float64Array
from shiftwatch.core.errors import UserError
from shiftwatch.features import flow_region, motion_crop, optical_flow
from shiftwatch.features.extractor import FeatureExtractor
from shiftwatch.features.model_inputs import TAR_SIZE, scale_colour_image
from shiftwatch.inference.bundle import InputType
from shiftwatch.video.files import VideoFile
from shiftwatch.video.sampling import Frame, Scaler

log = logging.getLogger(__name__)

FLOW_TYPES = ("crop", "motion")
_FRAME_DTYPES = {
    "crop": np.dtype((np.float16, motion_crop.ZERO_CROP.shape)),
    "motion": np.dtype((np.float16, optical_flow.ZERO_FLOW.shape)),
    "grey": np.dtype((np.uint8, optical_flow.ZERO_FLOW.shape[:2])),
    "colour": np.dtype((np.uint8, (TAR_SIZE, TAR_SIZE, 3))),
}


@dataclass(frozen=True)
class VideoSegment:
    """Consecutive cached frames of one video: flow fields, luma or colour images."""

    path: Path
    input_type: InputType
    first_index: int
    length: int

    def read_frames(self, offsets: Sequence[int]) -> Float32Array:
        frames = np.memmap(self.path, _FRAME_DTYPES[self.input_type], "r")
        return np.asarray(frames[self.first_index + np.asarray(offsets)], np.float32)

    def read_timestamps(self) -> Float64Array:
        """(length, 2): each frame's index in its video file, and its time in seconds."""
        return np.asarray(np.load(self.path.with_suffix(".npy"))[self.first_index :][: self.length])

    def slice_frames(self, span: slice) -> VideoSegment:
        return replace(
            self, first_index=self.first_index + int(span.start), length=int(span.stop - span.start)
        )


def _preprocess_frames(
    video: VideoFile, input_type: InputType
) -> Iterator[tuple[Frame, np.ndarray]]:
    extractor, scaler = FeatureExtractor(), Scaler()
    cropper = motion_crop.MotionCropper()
    for index, frame in enumerate(video.read_frames()):
        if input_type not in FLOW_TYPES:
            yield frame, frame.luma if input_type == "grey" else scale_colour_image(frame, scaler)
            continue
        features = extractor.extract_motion(frame, 0)
        image = features.flow
        if input_type == "crop":
            image = cropper.crop_motion(image, features.difference, frame.aspect_ratio)
        if index:  # the first frame has no flow
            yield frame, image.astype(np.float16)


def cache_video(video: Path, input_type: InputType, cache_directory: Path) -> VideoSegment:
    with VideoFile(video) as source:
        digest = hashlib.sha256(source.compute_fingerprint().encode() + input_type.encode())
        if input_type in FLOW_TYPES:  # a change to the preprocessing invalidates the cache
            for module in (optical_flow, flow_region, motion_crop):
                digest.update(inspect.getsource(module).encode())
        path = cache_directory / f"{digest.hexdigest()[:32]}.frames"
        if not path.exists():
            timestamps = []
            with NamedTemporaryFile(dir=cache_directory, delete=False) as frames:
                for frame, prepared in _preprocess_frames(source, input_type):
                    frames.write(prepared.tobytes())
                    timestamps.append((frame.index, frame.time_s))
            with NamedTemporaryFile(dir=cache_directory, delete=False) as index:
                np.save(index, timestamps)
            Path(index.name).replace(path.with_suffix(".npy"))
            Path(frames.name).replace(path)
    segment = VideoSegment(
        path, input_type, 0, path.stat().st_size // _FRAME_DTYPES[input_type].itemsize
    )
    if segment.length < 2:
        raise UserError(f"{video} is too short: it has fewer than 2 usable frames")
    return segment


def cache_videos(
    videos: Sequence[Path], input_type: InputType, cache_directory: Path
) -> dict[Path, VideoSegment]:
    """Returns each usable video's segment, in the order given. Logs and skips damaged videos."""
    cache_directory.mkdir(parents=True, exist_ok=True)
    # Under torchrun, each process starts at a different index, to divide the work.
    start = len(videos) * int(os.environ.get("RANK", 0)) // int(os.environ.get("WORLD_SIZE", 1))
    segments = {}
    for video in track(
        [*videos[start:], *videos[:start]], "Reading", console=Console(stderr=True), transient=True
    ):
        try:
            segments[video] = cache_video(video.resolve(), input_type, cache_directory)
        except UserError as error:
            log.warning("skipped: %s", error)
    if not segments:
        raise UserError(f"none of the videos, such as {videos[0]}, can be used for training")
    return {video: segments[video] for video in videos if video in segments}
