"""Converts coded images to displayed ones: rotation, mirroring and pixel aspect ratio."""

import struct
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from av import VideoCodecContext, VideoFrame
from av.sidedata.sidedata import SideDataContainer
from av.video.stream import VideoStream

from shiftwatch.core.arrays import UInt8Array

MAX_PIXEL_ASPECT_RATIO = 4.0

type _Vertices = tuple[tuple[float, float], ...]


@dataclass(frozen=True, slots=True)
class Orientation:
    """A transposition followed by flips, which gives every quarter turn and its mirror image."""

    transposes: bool = False
    flips_x: bool = False
    flips_y: bool = False

    @classmethod
    def parse_matrix(cls, matrix: bytes) -> Self:
        """FFmpeg's display matrix maps (x, y) to (a x + c y, b x + d y)."""
        a, b, _, c, d = struct.unpack_from("5i", matrix)
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def compute_inverse(self) -> Orientation:
        return Orientation(True, self.flips_y, self.flips_x) if self.transposes else self

    def transform_pixels(self, pixels: UInt8Array) -> UInt8Array:
        """Returns a view of `pixels`, whose shape is (height, width, ...)."""
        pixels = pixels.swapaxes(0, 1) if self.transposes else pixels
        return pixels[:: -1 if self.flips_y else 1, :: -1 if self.flips_x else 1]

    def transform_polygon(self, polygon: _Vertices) -> _Vertices:
        vertices = ((y, x) if self.transposes else (x, y) for x, y in polygon)
        return tuple(
            (1 - x if self.flips_x else x, 1 - y if self.flips_y else y) for x, y in vertices
        )

    def transform_image(self, image: VideoFrame) -> VideoFrame:
        """`image` must be yuv420p, with an even width and height."""
        planes = [self.transform_pixels(view_plane(image, index)) for index in range(3)]
        packed = np.concatenate([plane.ravel() for plane in planes])
        result = VideoFrame.from_numpy_buffer(packed.reshape(-1, planes[0].shape[1]), "yuv420p")
        result.color_range, result.colorspace = image.color_range, image.colorspace
        return result


UPRIGHT = Orientation()


def view_plane(image: VideoFrame, index: int) -> UInt8Array:
    """(height, width): a plane of an 8-bit planar image, without a copy."""
    plane = image.planes[index]
    rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
    return rows[:, : plane.width]


@dataclass(frozen=True, slots=True)
class Geometry:
    """How a stream's images are displayed. None stands for a value that is not declared."""

    orientation: Orientation = UPRIGHT
    pixel_aspect_ratio: float | None = None
    is_live: bool = False
    container_ratio: float | None = None
    """The container's pixel aspect ratio, if it overrides that of the bitstream."""

    @classmethod
    def read_container(cls, stream: VideoStream, is_live: bool = False) -> Self:
        """Returns what the container declares. Call it before anything is decoded."""
        matrix = stream.cctx.coded_side_data.get("display_matrix")
        ratio = stream.sample_aspect_ratio
        overrides_codec = ratio and ratio != stream.cctx.sample_aspect_ratio
        orientation = Orientation.parse_matrix(matrix) if matrix else UPRIGHT
        return cls(orientation, None, is_live, float(ratio) if overrides_codec else None)

    def merge_keyframe(self, keyframe: VideoFrame, codec: VideoCodecContext) -> Geometry:
        """Adds what the bitstream declares, which holds until it declares something else."""
        # `keyframe.side_data` would create a reference cycle that keeps the image in memory.
        matrix = SideDataContainer(keyframe).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        ratio = self.container_ratio or float(codec.sample_aspect_ratio or 1)
        is_plausible = 1 / MAX_PIXEL_ASPECT_RATIO <= ratio <= MAX_PIXEL_ASPECT_RATIO
        return replace(
            self,
            orientation=Orientation.parse_matrix(bytes(matrix)) if matrix else self.orientation,
            pixel_aspect_ratio=ratio if is_plausible and abs(ratio - 1) > 0.02 else None,
        )

    @property
    def is_identity(self) -> bool:
        return self.pixel_aspect_ratio is None and self.orientation == UPRIGHT
