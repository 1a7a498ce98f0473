"""Trains the predictor on normal footage."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from shiftwatch.features.model_inputs import build_predictor_input
from shiftwatch.inference.bundle import InputType
from shiftwatch.video.files import find_videos
from shiftwatch.video.sampling import RATE_HZ
from shiftwatch_models.checkpoints import Checkpoint, RegularityNetwork
from shiftwatch_models.data.augmentation import apply_random_affine, sample_clip
from shiftwatch_models.data.cache import VideoSegment, cache_videos
from shiftwatch_models.networks.autoencoder import Autoencoder
from shiftwatch_models.networks.predictor import Predictor
from shiftwatch_models.training.autoencoder import fit_autoencoder
from shiftwatch_models.training.loop import Batch, Recipe, Run, TrainingJob, train_model

WARM_UP_FRAMES, ORIGIN_COUNT, HORIZON_FRAMES = 3, 6, 4
DEFAULT_STEP_COUNT, DEFAULT_BATCH_SIZE = 800, 6


class _Loss(nn.Module):
    def __init__(self, network: Predictor) -> None:
        super().__init__()
        self.network = network

    def forward(self, clips: Tensor) -> dict[str, Tensor]:
        """The Charbonnier loss of HORIZON_FRAMES forecasts from each of ORIGIN_COUNT frames.

        `clips` is (clips, frames, 2, height, width).
        """
        clips = clips.transpose(0, 1)
        states = [self.network.create_initial_states(clips[0])]
        for flow in clips[: WARM_UP_FRAMES + ORIGIN_COUNT]:
            states.append(self.network.update_states(flow, states[-1]))
        fine, coarse = (torch.cat(level) for level in zip(*states[-ORIGIN_COUNT:], strict=True))

        def get_targets(offset: int) -> Tensor:
            return clips[WARM_UP_FRAMES + offset :][:ORIGIN_COUNT].flatten(0, 1)

        total = clips.new_zeros(())
        forecasts = self.network.generate_forecasts(get_targets(0), (fine, coarse))
        for offset, forecast in zip(range(1, HORIZON_FRAMES + 1), forecasts, strict=False):
            squared_error = (forecast - get_targets(offset)).square().sum(dim=1)
            total = total + (squared_error + 0.05).sqrt().mean() / offset
        return {"loss": total}


def _sample_batch(videos: list[VideoSegment], augment: bool, count: int, rng: Generator) -> Batch:
    # Square-root weighting keeps one long video from dominating the batches.
    weights = np.sqrt([video.length for video in videos])
    clips = []
    for index in rng.choice(len(videos), count, p=weights / weights.sum()):
        candidates = (
            sample_clip(videos[index], WARM_UP_FRAMES + ORIGIN_COUNT + HORIZON_FRAMES, rng)
            for _ in range(2)
        )
        clip = max(candidates, key=np.count_nonzero)  # a static clip has little training signal
        if augment:
            clip = apply_random_affine(clip, rng, 1.6, 30)
        clips.append([build_predictor_input(flow) for flow in clip])
    return (torch.from_numpy(np.array(clips)),)


def _fit_predictor(
    network: Predictor, videos: list[VideoSegment], job: TrainingJob, description: str, is_new: bool
) -> bool:
    """A new network trains with augmentation. Fine-tuning fits the given views unchanged."""
    recipe = Recipe(3e-3 if is_new else 1e-3)
    run = Run(
        job.step_count or DEFAULT_STEP_COUNT,
        job.batch_size or DEFAULT_BATCH_SIZE,
        job.seed,
        recipe,
        description,
    )
    return train_model(
        _Loss(network), partial(_sample_batch, videos, is_new), run, job.output_directory
    )


def train_predictor(
    paths: Sequence[Path],
    network_options: dict[str, Any],
    checkpoint: Checkpoint[RegularityNetwork] | None,
    job: TrainingJob,
) -> None:
    """`network_options` are arguments of `Autoencoder`. If empty, the network is a `Predictor`."""
    torch.manual_seed(job.seed)
    network: RegularityNetwork = Autoencoder(**network_options) if network_options else Predictor()
    if checkpoint:
        network = checkpoint.network
    input_type: InputType = "motion" if isinstance(network, Predictor) else "grey"
    videos = list(cache_videos(find_videos(paths), input_type, job.cache_directory).values())
    duration_s = sum(video.length for video in videos) / RATE_HZ
    trained_on = f"{len(videos)} videos of ordinary footage ({duration_s:.0f} s)"
    if checkpoint:
        trained_on = f"{checkpoint.trained_on}; then {trained_on}"
    description = f"{trained_on} {network.options}"
    if isinstance(network, Predictor):
        is_main_process = _fit_predictor(network, videos, job, description, is_new=not checkpoint)
    else:
        is_main_process = fit_autoencoder(network, videos, job, description)
    if is_main_process:
        Checkpoint(network, trained_on).save(job.output_directory)
