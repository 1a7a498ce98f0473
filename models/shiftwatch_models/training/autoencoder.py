"""Trains one of Ravi and Karray's networks on normal footage, following their section 4.2."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from shiftwatch.core.arrays import Float32Array
from shiftwatch.features.model_inputs import build_grey_input
from shiftwatch_models.data.augmentation import read_clip, sample_strided_clip
from shiftwatch_models.data.cache import VideoSegment
from shiftwatch_models.networks.autoencoder import AUTOENCODER_WINDOW_FRAMES, Autoencoder
from shiftwatch_models.training.loop import Batch, Recipe, Run, TrainingJob, train_model

log = logging.getLogger(__name__)

RECIPE = Recipe(1e-3, weight_decay=0, patience=5)
DEFAULT_STEP_COUNT, DEFAULT_BATCH_SIZE = 2000, 4
HOLD_OUT_INTERVAL, HELD_OUT_WINDOW_COUNT = 8, 6


class _Loss(nn.Module):
    def __init__(self, network: Autoencoder) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)

    def forward(self, clips: Tensor) -> dict[str, Tensor]:
        frames = clips.transpose(0, 1).flatten(0, 1)[:, None]
        clip_count = len(frames) // self.network.window_frames
        return {"loss": self.network.compute_squared_error(frames, clip_count).mean()}


def _build_batch(clips: Sequence[Float32Array]) -> Batch:
    inputs = [[build_grey_input(luma) for luma in clip] for clip in clips]
    return (torch.from_numpy(np.array(inputs)),)


def _sample_batch(videos: list[VideoSegment], count: int, rng: Generator) -> Batch:
    lengths = np.array([video.length for video in videos])
    indices = rng.choice(len(videos), count, p=lengths / lengths.sum())
    return _build_batch(
        [sample_strided_clip(videos[index], AUTOENCODER_WINDOW_FRAMES, rng) for index in indices]
    )


def fit_autoencoder(
    network: Autoencoder, videos: list[VideoSegment], job: TrainingJob, description: str
) -> bool:
    held_out_videos = videos[HOLD_OUT_INTERVAL - 1 :: HOLD_OUT_INTERVAL]
    if not held_out_videos:
        log.info(
            "With under %d videos none is held out, and it cannot stop early", HOLD_OUT_INTERVAL
        )
    rng = np.random.default_rng(job.seed)
    held_out = []
    for video in islice(cycle(held_out_videos), HELD_OUT_WINDOW_COUNT):
        start = int(rng.integers(max(video.length - AUTOENCODER_WINDOW_FRAMES, 1)))
        held_out.append(_build_batch([read_clip(video, start, AUTOENCODER_WINDOW_FRAMES)]))
    training_videos = [video for index, video in enumerate(videos, 1) if index % HOLD_OUT_INTERVAL]
    sample_batch = partial(_sample_batch, training_videos)
    run = Run(
        job.step_count or DEFAULT_STEP_COUNT,
        job.batch_size or DEFAULT_BATCH_SIZE,
        job.seed,
        RECIPE,
        description,
    )
    return train_model(_Loss(network), sample_batch, run, job.output_directory, held_out)
