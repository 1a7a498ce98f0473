"""Builds TAR's training examples from labelled videos."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from shiftwatch.core.arrays import Float32Array
from shiftwatch.core.records import NORMAL_LABEL
from shiftwatch.evaluation.ground_truth import LabelledClip
from shiftwatch.evaluation.metrics import find_runs
from shiftwatch.features.model_inputs import (
    TAR_INPUT_BUILDERS,
    TAR_SIZE,
    WINDOW_FRAMES,
    TarInputType,
)
from shiftwatch.video.sampling import RATE_HZ
from shiftwatch_models.data.augmentation import (
    apply_random_affine,
    apply_random_flips,
    read_clip,
    sample_clip,
)
from shiftwatch_models.data.cache import VideoSegment, cache_videos

# Context frames on each side of the window. More distant frames have little effect on it.
MARGIN_FRAMES = 2
CLIP_FRAMES = WINDOW_FRAMES + 2 * MARGIN_FRAMES
# An augmented clip is centred on its motion, so this crop keeps the action at 57% of the cost.
_CROP = slice((TAR_SIZE - 128) // 2, (TAR_SIZE + 128) // 2)

Examples = dict[str, list[VideoSegment]]


def find_examples(
    clips: Sequence[LabelledClip], input_type: TarInputType, cache_directory: Path
) -> Examples:
    """Returns each label's segments. Frames over a second from every incident are normal."""
    examples: Examples = defaultdict(list)
    segments = (
        cache_videos([clip.path for clip in clips], input_type, cache_directory) if clips else {}
    )
    for clip in clips:
        if clip.path not in segments:
            continue
        video = segments[clip.path]
        frame_indices, times_s = video.read_timestamps().T
        is_incident = np.zeros(video.length, np.uint8)
        for incident in clip.incidents:
            in_range = incident.contains_frames(frame_indices, times_s)
            examples[incident.label] += [video.slice_frames(run) for run in find_runs(in_range)]
            is_incident |= in_range
        is_normal = cv2.dilate(is_incident, np.ones(2 * RATE_HZ + 1, np.uint8)).ravel() == 0
        parts = (video.slice_frames(run) for run in find_runs(is_normal))
        examples[NORMAL_LABEL] += [
            part for part in parts if part == video or part.length >= WINDOW_FRAMES
        ]
    return {
        label: label_segments
        for label, label_segments in sorted(examples.items())
        if label_segments
    }


def build_input_tensor(clip: Float32Array, segment: VideoSegment) -> Tensor:
    return torch.from_numpy(
        np.array([TAR_INPUT_BUILDERS[segment.input_type](frame) for frame in clip])
    )


def read_windows(segment: VideoSegment, max_count: int) -> Tensor:
    """(windows, CLIP_FRAMES, 3, height, width): evenly spaced clips, without augmentation."""
    count = min(max(segment.length // WINDOW_FRAMES, 1), max_count)
    centres = (np.arange(count) + 0.5) * segment.length / count
    clips = (read_clip(segment, round(centre - CLIP_FRAMES / 2), CLIP_FRAMES) for centre in centres)
    return torch.stack([build_input_tensor(clip, segment) for clip in clips])


def sample_batch(
    examples: Examples,
    classes: Sequence[str],
    flips_only: bool,
    count: int,
    rng: Generator,
    frame_count: int = CLIP_FRAMES,
) -> tuple[Tensor, Tensor]:
    """Returns clips and labels. Classes alternate, so that the batch is balanced."""
    labels, clips = (rng.integers(len(classes)) + np.arange(count)) % len(classes), []

    def sample_segment(name: str) -> VideoSegment:
        return examples[name][rng.integers(len(examples[name]))]

    def sample_augmented_clip(segment: VideoSegment) -> Float32Array:
        return apply_random_affine(sample_clip(segment, frame_count, rng), rng, 1.4, 15)

    for segment in (sample_segment(classes[int(label)]) for label in labels):
        if flips_only or segment.input_type == "colour":
            clips.append(
                build_input_tensor(
                    apply_random_flips(
                        sample_clip(segment, frame_count, rng), segment.input_type, rng
                    ),
                    segment,
                )
            )
            continue
        clip = sample_augmented_clip(segment)
        if rng.random() < 0.25:  # normal motion in the background must not change the label
            clip += sample_augmented_clip(sample_segment(NORMAL_LABEL)) * (
                np.abs(clip).sum(axis=3, keepdims=True) == 0
            )
        tensor = build_input_tensor(clip, segment)
        clips.append(tensor if segment.input_type == "crop" else tensor[..., _CROP, _CROP])
    return torch.stack(clips), torch.from_numpy(labels)
