"""Builds each network's input. Training uses the same functions."""

from collections.abc import Callable
from typing import Any, Literal, cast

import cv2
import numpy as np

from shiftwatch.core.arrays import Float32Array, UInt8Array
from shiftwatch.features.motion_crop import build_tar_crop_input
from shiftwatch.video.sampling import Frame, Scaler

WINDOW_FRAMES = 16
"""The length of the ring buffer, and of the window over which TAR pools."""
TAR_SIZE = 170
PREDICTOR_WIDTH, PREDICTOR_HEIGHT = 40, 24
GREY_SIZE = 128

TarInputType = Literal["crop", "motion", "colour"]

_IMAGENET_MEAN = np.array([123.675, 116.28, 103.53], np.float32)
_IMAGENET_STD = np.array([58.395, 57.12, 57.375], np.float32)


def reflect_index(index: int, length: int) -> int:
    """Maps any `index` into range(length), by reflection at both ends."""
    phase = index % (2 * length)
    return min(phase, 2 * length - 1 - phase)


def build_tar_flow_input(flow: Float32Array) -> Float32Array:
    """(3, 170, 170): x velocity, y velocity and speed, compressed to about -3..3."""
    x, y = flow[..., 0], flow[..., 1]
    image = np.empty((3, TAR_SIZE, TAR_SIZE), np.float32)
    for plane, values in zip(image, (x, y, np.sqrt(x * x + y * y)), strict=True):
        cv2.resize(values / np.sqrt(1 + np.abs(values) / 2), (TAR_SIZE, TAR_SIZE), dst=plane)
    return image


def build_predictor_input(flow: Float32Array) -> Float32Array:
    """(2, 24, 40): mean x and y velocity of each 4x4 block, in the unit of `flow`."""
    blocks = cv2.resize(flow, (PREDICTOR_WIDTH, PREDICTOR_HEIGHT), interpolation=cv2.INTER_AREA)
    return cast(Float32Array, np.ascontiguousarray(blocks.transpose(2, 0, 1)))


def build_grey_input(luma: UInt8Array | Float32Array) -> Float32Array:
    """(128, 128), from 0 to 1."""
    return cast(Float32Array, cv2.resize(luma.astype(np.float32), (GREY_SIZE, GREY_SIZE)) / 255)


def scale_colour_image(frame: Frame, scaler: Scaler) -> UInt8Array:
    """(170, 170, 3): red, green and blue."""
    return scaler.resize_to_array(frame.image, TAR_SIZE, TAR_SIZE, "rgb24")


def build_tar_colour_input(image: UInt8Array | Float32Array) -> Float32Array:
    """(3, 170, 170), standardised as for ImageNet."""
    return ((image - _IMAGENET_MEAN) / _IMAGENET_STD).transpose(2, 0, 1)


TAR_INPUT_BUILDERS: dict[str, Callable[[Any], Float32Array]] = {
    "crop": build_tar_crop_input,
    "motion": build_tar_flow_input,
    "colour": build_tar_colour_input,
}
