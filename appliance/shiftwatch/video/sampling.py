"""Samples frames by time, and scales each sampled one once, directly from YUV."""

import math
from dataclasses import dataclass
from typing import cast

from av import VideoFrame
from av.video.reformatter import VideoReformatter

from shiftwatch.core.arrays import UInt8Array
from shiftwatch.video.geometry import UPRIGHT, Geometry

RATE_HZ = 10
LUMA_WIDTH, LUMA_HEIGHT = 160, 96
MAX_RETAINED_SIDE = 1920
# Between these aspect ratios, optical flow is computed on `Frame.luma`.
MIN_ASPECT_RATIO, MAX_ASPECT_RATIO = 1.2, 2.05
_MAX_FLOW_SIDE = 480


@dataclass(frozen=True, slots=True)
class Frame:
    """A frame that was sampled for analysis."""

    time_s: float
    """The normalized timestamp, from 0."""
    arrival_s: float
    """The boot clock's time at arrival or, in a file, `time_s`."""
    index: int
    """Among all of the stream's frames, sampled or not, from 0."""
    luma: UInt8Array
    """(LUMA_HEIGHT, LUMA_WIDTH), whatever the camera's aspect ratio."""
    image: VideoFrame
    """As it is displayed: upright, with square pixels."""
    motion_offset_s: float = 0.0
    flow_luma: UInt8Array | None = None
    """Replaces `luma` for optical flow in a portrait, square or panoramic view."""

    @property
    def motion_time_s(self) -> float:
        """The time on the stream's `MotionClock`. Only its differences have a meaning."""
        return self.time_s + self.motion_offset_s

    @property
    def size(self) -> tuple[int, int]:
        return self.image.width, self.image.height

    @property
    def aspect_ratio(self) -> float:
        return self.image.width / self.image.height


class Scaler:
    """Resizes and converts images, reusing FFmpeg's filter tables between calls."""

    def __init__(self) -> None:
        self._reformatter, self._colour_reformatter = VideoReformatter(), VideoReformatter()

    def resize_frame(
        self, image: VideoFrame, width: int, height: int, pixel_format: str
    ) -> VideoFrame:
        return self._reformatter.reformat(
            image, width, height, pixel_format, interpolation="AREA", threads=1
        )

    def resize_to_array(
        self, image: VideoFrame, width: int, height: int, pixel_format: str
    ) -> UInt8Array:
        return cast(
            UInt8Array, self.resize_frame(image, width, height, pixel_format).to_ndarray().copy()
        )

    def render_colour(
        self, image: VideoFrame, width: int, height: int, pixel_format: str
    ) -> UInt8Array:
        """(height, width, 3). FFmpeg resizes and then converts in a third of the time of both."""
        resized = self.resize_frame(image, width, height, image.format.name)
        converted = self._colour_reformatter.reformat(
            resized, format=pixel_format, interpolation="AREA", threads=1
        )
        return cast(UInt8Array, converted.to_ndarray().copy())

    def apply_geometry(self, image: VideoFrame, geometry: Geometry, max_side: int) -> VideoFrame:
        """Returns the displayed image, within `max_side`.

        If a live image was rotated or mirrored, the result's `opaque` is its `Orientation`.
        """
        if geometry.is_identity:
            return self.resize_frame(image, *fit_size(image, max_side), image.format.name)
        sides = image.width * (geometry.pixel_aspect_ratio or 1), image.height
        factor = min(1, max_side / max(sides))
        width, height = (2 * max(1, round(side * factor / 2)) for side in sides)
        image = self.resize_frame(image, width, height, "yuv420p")
        if geometry.orientation != UPRIGHT:
            image = geometry.orientation.transform_image(image)
            image.opaque = geometry.orientation if geometry.is_live else None
        return image


def compute_flow_size(aspect_ratio: float) -> tuple[int, int] | None:
    """Extends the luma grid along one axis, keeping the pixel shape that it has in a 3:2 view."""
    if aspect_ratio > MAX_ASPECT_RATIO:
        return min(round(LUMA_WIDTH * aspect_ratio / 1.5 / 4) * 4, _MAX_FLOW_SIDE), LUMA_HEIGHT
    if aspect_ratio < MIN_ASPECT_RATIO:
        return LUMA_WIDTH, min(round(LUMA_HEIGHT * 1.5 / aspect_ratio / 12) * 12, _MAX_FLOW_SIDE)
    return None


def fit_size(image: VideoFrame, max_side: int) -> tuple[int, int]:
    """Returns the width and height of `image`, scaled down if either exceeds `max_side`."""
    factor = min(1, max_side / max(image.width, image.height))
    return max(1, round(image.width * factor)), max(1, round(image.height * factor))


class FrameSampler:
    """Passes RATE_HZ frames a second of one stream, or every frame of a slower one."""

    def __init__(self) -> None:
        self.geometry = Geometry()
        self._luma_scaler, self._flow_scaler, self._image_scaler = Scaler(), Scaler(), Scaler()
        self._next_sample_s = -math.inf
        self._index = -1

    def skip_frame(self) -> None:
        self._index += 1

    def sample_frame(
        self, image: VideoFrame, time_s: float, arrival_s: float, motion_offset_s: float = 0.0
    ) -> Frame | None:
        self._index += 1
        if time_s < self._next_sample_s:
            return None
        # Sampling slightly early lets a 10 fps camera with jitter keep every frame.
        self._next_sample_s = max(self._next_sample_s + 1 / RATE_HZ, time_s + 0.2 / RATE_HZ)
        if self._index == 0:
            self._next_sample_s = time_s + 0.75 / RATE_HZ
        # The ring buffer holds each image for a second, which at 4K would be 150 MB.
        displayed = self._image_scaler.apply_geometry(image, self.geometry, MAX_RETAINED_SIDE)
        source = image if self.geometry.orientation == UPRIGHT else displayed
        luma = self._luma_scaler.resize_to_array(source, LUMA_WIDTH, LUMA_HEIGHT, "gray")
        flow_luma = None
        if flow_size := compute_flow_size(displayed.width / displayed.height):
            flow_luma = self._flow_scaler.resize_to_array(source, *flow_size, "gray")
        return Frame(time_s, arrival_s, self._index, luma, displayed, motion_offset_s, flow_luma)
