"""Prunes two thirds of TAR's expanded channels, and distils the full network into the result.

Flow fields are simpler than photographs, so many ImageNet channels are redundant on them.
"""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from numpy.random import Generator
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn

from shiftwatch.core.errors import UserError
from shiftwatch.evaluation.ground_truth import LabelledClip
from shiftwatch_models.checkpoints import Checkpoint
from shiftwatch_models.data.examples import find_examples, sample_batch
from shiftwatch_models.networks.tar import (
    ShiftedBlock,
    Tar,
    list_weighted_layers,
    prune_block,
    run_block,
)
from shiftwatch_models.training.head import fit_head, sample_head_features
from shiftwatch_models.training.loop import Batch, Recipe, Run, TrainingJob, train_model

KEPT_FRACTION = 1 / 3
CHANNEL_MULTIPLE = 16  # the SIMD width of the CPU kernels
RECIPE, DEFAULT_STEP_COUNT, DEFAULT_BATCH_SIZE = Recipe(1e-4, weight_decay=0, at_once=8), 200, 4
CLIP_FRAMES, CALIBRATION_CLIP_COUNT = 10, 128
# Crops alone do not represent a full frame's borders and static regions.
FULL_FRAME_FRACTION = 0.6
# In log odds: how much higher a refitted head scores unseen normal scenes than the
# fine-tuned head does.
NEW_HEAD_LOGIT_OFFSET = 0.6


def _compute_pruned_width(block: nn.Module) -> int:
    width = len(list_weighted_layers(block)[0].weight)
    return CHANNEL_MULTIPLE * round(KEPT_FRACTION * width / CHANNEL_MULTIPLE)


def _flatten_positions(x: Tensor) -> Tensor:
    """(frames, channels, height, width) -> one row for each position."""
    return x.permute(0, 2, 3, 1).flatten(0, 2)


def _select_channels(covariance: Tensor, cross_covariance: Tensor, count: int) -> list[int]:
    """Greedy forward selection of the `count` channels that best explain the target."""
    selected: list[int] = []
    floor = 1e-5 * covariance.diag().mean()
    for _ in range(count):
        gains = cross_covariance.square().sum(dim=1) / (covariance.diag() + floor)
        gains[selected] = -1
        best = int(gains.argmax())
        coefficients = covariance[best] / (covariance[best, best] + floor)
        cross_covariance = cross_covariance - coefficients.outer(cross_covariance[best])
        covariance = covariance - coefficients.outer(covariance[best])
        selected.append(best)
    return sorted(selected)


def _prune_and_refit_block(
    block: nn.Module, inputs: list[Tensor], targets: list[Tensor], count: int
) -> None:
    """Keeps `count` channels, and refits the projection to `targets` by least squares."""
    *_, projection, norm = list_weighted_layers(block)
    hidden: list[Tensor] = []
    moments = torch.zeros(())
    with projection.register_forward_pre_hook(lambda _, arguments: hidden.append(arguments[0])):
        for x, y in zip(inputs, targets, strict=True):
            run_block(block, x, len(x))
            target = _flatten_positions(y - x if isinstance(block, ShiftedBlock) else y)
            activations = _flatten_positions(hidden.pop())
            rows = torch.cat([activations, target, torch.ones(len(target), 1)], dim=1)
            rows = rows.double()  # static regions have a large mean and a small variance
            moments = moments + rows.T @ rows
    moments = moments / moments[-1, -1]
    mean, width = moments[-1, :-1], projection.weight.shape[1]
    covariance = moments[:-1, :-1] - mean.outer(mean)
    kept = _select_channels(covariance[:width, :width], covariance[:width, width:], count)
    kept_covariance = covariance[kept][:, kept]
    ridge = 1e-4 * kept_covariance.diag().mean() * torch.eye(count)
    weights = torch.linalg.solve(kept_covariance + ridge, covariance[kept, width:])
    prune_block(block, kept)
    # The batch norm takes each output's scale, so that one learning rate suits all the weights.
    scales = weights.norm(dim=0) + 1e-6
    projection.weight.copy_((weights / scales).T[..., None, None])
    norm.reset_parameters()
    norm.running_var.fill_(1 - norm.eps)
    norm.weight.copy_(scales)
    norm.bias.copy_(mean[width:] - mean[kept] @ weights)


@torch.no_grad()
def prune_backbone(full: Tar, clips: Sequence[Tensor]) -> Tar:
    """Prunes block by block, so that each compensates for the error of those before it."""
    slim = copy.deepcopy(full)
    full_outputs = [clip.contiguous(memory_format=torch.channels_last) for clip in clips]
    slim_outputs = full_outputs
    pairs = list(zip(full.inverted_blocks, slim.inverted_blocks, strict=True))
    for full_block, slim_block in track(pairs, "Selecting channels", console=Console(stderr=True)):
        full_outputs = [run_block(full_block, x, len(x)) for x in full_outputs]
        width = _compute_pruned_width(full_block)
        _prune_and_refit_block(slim_block, slim_outputs, full_outputs, width)
        slim_outputs = [run_block(slim_block, x, len(x)) for x in slim_outputs]
        slim.widths.append(width)
    return slim


@torch.no_grad()
def _prune_head(slim: Tar, statistics: Tensor, labels: Tensor) -> None:
    """Keeps the features with the largest effect in a refitted head, and fits the head again."""
    fit_head(slim, statistics, labels)
    effects = slim.classifier.weight * slim.gain * statistics.std(dim=0)
    statistics_shape, width = (1 + slim.variance, -1), _compute_pruned_width(slim.top)
    importance = effects.square().sum(dim=0).view(statistics_shape).sum(dim=0)
    kept = importance.topk(width).indices.sort().values
    slim.prune_features(kept.tolist())
    slim.widths.append(width)
    kept_statistics = statistics.unflatten(1, statistics_shape)[..., kept].flatten(1)
    fit_head(slim.to(labels.device), kept_statistics, labels)
    slim.classifier.bias[0] += NEW_HEAD_LOGIT_OFFSET


class _Loss(nn.Module):
    def __init__(self, full: Tar, slim: Tar) -> None:
        super().__init__()
        self.full, self.slim = full.requires_grad_(False), slim
        slim.stem[:-1].requires_grad_(False)
        self.to(memory_format=torch.channels_last)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, clips: Tensor) -> dict[str, Tensor]:
        expected = self.full.pool_features(self.full.extract_features(clips))
        actual = self.slim.pool_features(self.slim.extract_features(clips))
        feature_loss = ((actual - expected) * self.full.gain).square().mean()
        logit_error = self.slim.compute_logits(actual) - self.full.compute_logits(expected)
        logit_loss = logit_error.square().mean()
        return {"loss": feature_loss + logit_loss, "logits": logit_loss}


def prune_tar(checkpoint: Checkpoint[Tar], clips: Sequence[LabelledClip], job: TrainingJob) -> None:
    full = checkpoint.network.to(memory_format=torch.channels_last)
    if full.backbone != "mobilenetv2" or full.widths:
        raise UserError("--from must name a MobileNetV2 checkpoint that has not been slimmed")
    examples = find_examples(clips, full.form, job.cache_directory)
    if set(examples) != set(full.classes):
        raise UserError(f"name the videos that it was trained on, of {' and '.join(full.classes)}")

    def sample_clips(count: int, rng: Generator) -> Batch:
        is_full_frame = rng.random() < FULL_FRAME_FRACTION
        return (sample_batch(examples, list(examples), is_full_frame, count, rng, CLIP_FRAMES)[0],)

    run = Run(
        job.step_count or DEFAULT_STEP_COUNT,
        job.batch_size or DEFAULT_BATCH_SIZE,
        job.seed,
        RECIPE,
        checkpoint.trained_on,
    )
    rng = np.random.default_rng(job.seed)
    sample = range(min(CALIBRATION_CLIP_COUNT, 4 * run.steps))
    slim = prune_backbone(full, [sample_clips(1, rng)[0][0, :5].clone() for _ in sample])
    if train_model(_Loss(full, slim), sample_clips, run, job.output_directory):
        _prune_head(slim, *sample_head_features(examples, slim, run.steps, job.seed))
        Checkpoint(slim, f"{checkpoint.trained_on}; then slimmed").save(job.output_directory)
