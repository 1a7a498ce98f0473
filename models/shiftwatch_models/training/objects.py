"""Trains the object classifier on videos that a large detector labels."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from shiftwatch.core.errors import UserError
from shiftwatch.features.crops import build_crop_input
from shiftwatch.features.tracks import OBJECT_CLASSES
from shiftwatch.video.files import find_videos
from shiftwatch_models.checkpoints import Checkpoint
from shiftwatch_models.data.detections import DETECTOR, label_video, read_images
from shiftwatch_models.data.object_examples import ObjectExample, extract_examples
from shiftwatch_models.data.object_sampling import ObjectSampler
from shiftwatch_models.networks.object_classifier import ObjectClassifier
from shiftwatch_models.training.loop import (
    Batch,
    Recipe,
    Run,
    TrainingJob,
    get_accelerator,
    train_model,
)

log = logging.getLogger(__name__)

DEFAULT_STEP_COUNT, DEFAULT_BATCH_SIZE = 1500, 128
CALIBRATION_BATCH_COUNT, CALIBRATION_BATCH_SIZE = 16, 128


class _Loss(nn.Module):
    def __init__(self, network: ObjectClassifier) -> None:
        super().__init__()
        self.network = network

    def forward(self, crops: Tensor, targets: Tensor) -> dict[str, Tensor]:
        logits = self.network.compute_logits(*self.network.extract_features(crops))
        return {
            "loss": nn.functional.cross_entropy(logits, targets, label_smoothing=0.05),
            "accuracy": (logits.argmax(dim=1) == targets).float().mean(),
        }


def _sample_batch(sampler: ObjectSampler, count: int, rng: Generator) -> Batch:
    crops, classes = zip(*(sampler.sample_crop(rng) for _ in range(count)), strict=True)
    targets = [OBJECT_CLASSES.index(object_class) for object_class in classes]
    return torch.from_numpy(build_crop_input(np.stack(crops))), torch.tensor(targets)


@torch.no_grad()
def _calibrate_network(network: ObjectClassifier, sampler: ObjectSampler, seed: int) -> None:
    rng, features = np.random.default_rng(seed), []
    for _ in range(CALIBRATION_BATCH_COUNT):
        crops, targets = _sample_batch(sampler, CALIBRATION_BATCH_SIZE, rng)
        crops = crops[targets != OBJECT_CLASSES.index("animal")]
        features.append(network.extract_features(crops.to(get_accelerator().device))[1])
    network.calibrate_outputs(torch.cat(features))


def fit_classifier(
    videos: Sequence[Sequence[ObjectExample]],
    checkpoint: Checkpoint[ObjectClassifier] | None,
    job: TrainingJob,
) -> None:
    """Trains on each video's examples, and saves the checkpoint in float16."""
    classes = {example.object_class for examples in videos for example in examples}
    missing = [name for name in ("person", "vehicle", "other") if name not in classes]
    if missing:
        # Training without a class would teach the network never to report it.
        raise UserError(
            f"{DETECTOR} found no example of class {' or '.join(missing)} in these videos. "
            "Add videos, so that they show people, vehicles and empty background"
        )
    torch.manual_seed(job.seed)
    network = checkpoint.network if checkpoint else ObjectClassifier(pretrained=True)
    trained_on = f"{sum(map(len, videos))} crops of {len(videos)} videos, labelled by {DETECTOR}"
    if checkpoint:
        trained_on = f"{checkpoint.trained_on}; then {trained_on}"
    run = Run(
        job.step_count or DEFAULT_STEP_COUNT,
        job.batch_size or DEFAULT_BATCH_SIZE,
        job.seed,
        Recipe(3e-4 if checkpoint else 3e-3, at_once=256),
        trained_on,
    )
    sampler = ObjectSampler(videos)
    if train_model(_Loss(network), partial(_sample_batch, sampler), run, job.output_directory):
        # Fine-tuning keeps the embedding, so that stored embeddings stay comparable.
        if not checkpoint:
            _calibrate_network(network, sampler, job.seed)
        Checkpoint(network.half(), trained_on).save(job.output_directory)


def load_examples(
    paths: Sequence[Path], cache_directory: Path, frame_stride: int
) -> list[list[ObjectExample]]:
    """Each video's examples. Labels the videos that are not cached, and skips damaged ones."""
    videos = []
    for path in paths:
        try:
            detections = label_video(path, cache_directory, frame_stride)
            videos.append(extract_examples(read_images(path), detections, np.random.default_rng(0)))
        except UserError as error:
            log.warning("skipped: %s", error)
    return videos


def train_objects(
    paths: Sequence[Path],
    frame_stride: int,
    checkpoint: Checkpoint[ObjectClassifier] | None,
    job: TrainingJob,
) -> None:
    with get_accelerator().main_process_first():
        videos = load_examples(find_videos(paths), job.cache_directory, frame_stride)
    fit_classifier(videos, checkpoint, job)
