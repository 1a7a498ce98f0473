"""Random sampling and augmentation of clips, which are (frames, height, width[, channels])."""

import cv2
import numpy as np
from numpy.random import Generator

from shiftwatch.core.arrays import Float32Array
from shiftwatch_models.data.cache import FLOW_TYPES, VideoSegment

STRIDES = (1, 2, 4, 8, 16)


def read_clip(
    segment: VideoSegment, start: int, frame_count: int, negate_reversed_flow: bool = False
) -> Float32Array:
    """Reads `frame_count` frames from `start`, with reflection at the segment's ends."""
    phase = (start + np.arange(frame_count)) % (2 * segment.length)
    is_reversed = phase >= segment.length
    clip = segment.read_frames(
        np.where(is_reversed, 2 * segment.length - 1 - phase, phase).tolist()
    )
    if negate_reversed_flow and segment.input_type in FLOW_TYPES:
        clip[is_reversed] *= -1
    return clip


def sample_clip(segment: VideoSegment, frame_count: int, rng: Generator) -> Float32Array:
    slack_frames = segment.length - frame_count
    start = int(rng.integers(min(slack_frames, 0) - 2, max(slack_frames, 0) + 3))
    # Half of the clips negate reflected flow, as a reversed video does. The device does not.
    clip = read_clip(segment, start, frame_count, negate_reversed_flow=rng.random() < 0.5)
    return -clip[::-1] if segment.input_type in FLOW_TYPES and rng.random() < 0.25 else clip


def sample_strided_clip(segment: VideoSegment, frame_count: int, rng: Generator) -> Float32Array:
    """Ravi and Karray's augmentation: a temporal stride of 1, 2, 4, 8 or 16 frames.

    All windows in the segment are equally likely, so large strides are the rarest.
    """
    window_counts = np.maximum(segment.length // np.array(STRIDES) - frame_count + 1, 0)
    if not window_counts.any():
        return read_clip(segment, 0, frame_count)
    stride = int(rng.choice(STRIDES, p=window_counts / window_counts.sum()))
    start = int(rng.integers(segment.length - stride * (frame_count - 1)))
    return segment.read_frames(range(start, start + stride * frame_count, stride))


def apply_random_flips(clip: Float32Array, input_type: str, rng: Generator) -> Float32Array:
    """Saleem et al.'s augmentation: random horizontal and vertical flips.

    A crop's vertical velocity shows gravity, so it is flipped only horizontally.
    """
    x_sign, y_sign = map(int, rng.choice([-1, 1], 2))
    y_sign = 1 if input_type == "crop" else y_sign
    flipped = clip[:, ::y_sign, ::x_sign]
    signs = np.array([x_sign, y_sign, 1][: clip.shape[3]], np.float32)
    return flipped * signs if input_type in FLOW_TYPES else flipped


def apply_random_affine(
    clip: Float32Array, rng: Generator, max_zoom: float, max_rotation_degrees: float
) -> Float32Array:
    """Flips, rotates, scales and translates a flow clip, and transforms its vectors to match."""
    height, width = clip.shape[1:3]
    centre = np.array([width, height]) / 2
    angle = rng.uniform(-max_rotation_degrees, max_rotation_degrees)
    linear = cv2.getRotationMatrix2D((0, 0), angle, max_zoom ** rng.uniform(-1, 1))[:, :2]
    linear = linear * [rng.choice([-1, 1]) * 1.25 ** rng.uniform(-1, 1), 1]
    weights = np.abs(clip[:, ::4, ::4]).sum(axis=(0, 3)) + 1e-6
    rows, columns = np.indices(weights.shape) * 4
    motion_centroid = np.array(
        [np.average(columns, weights=weights), np.average(rows, weights=weights)]
    )
    target = centre * (1 + rng.uniform(-0.25, 0.25, 2))
    affine = np.column_stack([linear, target - linear @ motion_centroid])
    channel_count = clip.shape[3]
    mixing = np.zeros((channel_count, channel_count))
    mixing[:2, :2] = linear * 1.2 ** rng.uniform(-1, 1)
    if channel_count > 2:  # the luma difference, whose sign and size depend on clothing and light
        mixing[2, 2] = rng.choice([-1, 1]) * 1.6 ** rng.uniform(-1, 0.6)
    warped = [cv2.transform(cv2.warpAffine(flow, affine, (width, height)), mixing) for flow in clip]
    return np.stack(warped).astype(np.float32, copy=False)
