"""Trains TAR on labelled videos."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from shiftwatch.core.errors import UserError
from shiftwatch.core.records import NORMAL_LABEL
from shiftwatch.evaluation.ground_truth import LabelledClip
from shiftwatch_models.checkpoints import Checkpoint
from shiftwatch_models.data.datasets import get_source
from shiftwatch_models.data.examples import (
    MARGIN_FRAMES,
    Examples,
    find_examples,
    read_windows,
    sample_batch,
)
from shiftwatch_models.networks.tar import Tar
from shiftwatch_models.training.evaluation import ClassificationResult, evaluate_tar
from shiftwatch_models.training.head import compute_cross_entropy, fit_head, sample_head_features
from shiftwatch_models.training.loop import (
    PROGRESS_FILE,
    Batch,
    Recipe,
    Run,
    TrainingJob,
    train_model,
)

log = logging.getLogger(__name__)

DEFAULT_STEP_COUNT, HELD_OUT_WINDOW_COUNT = 500, 24
DEFAULT_RECIPE, DEFAULT_BATCH_SIZE = Recipe(6e-5, at_once=4), 4
PAPER_RECIPE, PAPER_BATCH_SIZE = Recipe(0.01, weight_decay=0, sgd=True, at_once=4), 16


@dataclass(frozen=True)
class TarPlan:
    network_options: dict[str, Any]
    """Arguments of `Tar`. Ignored if there is a `checkpoint`."""
    checkpoint: Checkpoint[Tar] | None = None
    use_paper_recipe: bool = False
    freeze_backbone: bool = False

    def format_description(self) -> str:
        """Progress files store this text, so a change to it prevents resuming."""
        return (
            f"Plan(design={self.network_options}, start=None, "
            f"paper={self.use_paper_recipe}, frozen={self.freeze_backbone})"
        )


class _Loss(nn.Module):
    def __init__(self, network: Tar, plan: TarPlan) -> None:
        super().__init__()
        self.network, self._plan = network.to(memory_format=torch.channels_last), plan
        network.requires_grad_(not plan.freeze_backbone)
        network.stem.requires_grad_(plan.use_paper_recipe and not plan.freeze_backbone)
        network.classifier.requires_grad_(True)

    def train(self, mode: bool = True) -> Self:
        # The default batch is a few clips of correlated frames: too small for batch statistics.
        self.network.train(mode and self._plan.use_paper_recipe and not self._plan.freeze_backbone)
        self.network.dropout.train(mode)
        return self

    def forward(self, clips: Tensor, labels: Tensor) -> dict[str, Tensor]:
        features = self.network.extract_features(clips)[:, MARGIN_FRAMES:-MARGIN_FRAMES]
        logits = self.network.classify_features(features)
        loss = functional.cross_entropy if self._plan.use_paper_recipe else compute_cross_entropy
        return {
            "loss": loss(logits, labels),
            "accuracy": (logits.argmax(1) == labels).float().mean(),
        }


def _create_network(plan: TarPlan, examples: Examples) -> tuple[Tar, bool]:
    """The network to train, and whether its head is new."""
    if NORMAL_LABEL not in examples or len(examples) < 2:
        raise UserError(
            f"TAR needs examples named '{NORMAL_LABEL}' and of another class, such as 'fight', "
            f"but there are only {', '.join(examples)}. With only false alarms, use "
            "`train predictor`"
        )
    classes = [NORMAL_LABEL, *(name for name in examples if name != NORMAL_LABEL)]
    if not plan.checkpoint:
        return Tar(classes, **plan.network_options, imagenet=True), True
    initial_network = plan.checkpoint.network
    if set(initial_network.classes) == set(classes):
        return initial_network, False
    if dropped_classes := set(initial_network.classes) - set(classes):
        log.warning(
            "with no examples of %s, the new model will not have that class",
            " or ".join(sorted(dropped_classes)),
        )
    options = initial_network.options
    options["classes"] = classes
    network = Tar(**options)
    network.load_state_dict(
        initial_network.state_dict() | network.classifier.state_dict(prefix="classifier.")
    )
    return network, True


def _build_held_out_batches(
    test_examples: Examples, classes: list[str], max_count: int
) -> list[Batch]:
    """Up to `max_count` windows for validation, with the classes interleaved."""
    examples_by_class = [
        [(segment, classes.index(label)) for segment in segments]
        for label, segments in test_examples.items()
    ]
    interleaved = filter(None, chain.from_iterable(zip_longest(*examples_by_class)))
    return [
        (read_windows(segment, 1), torch.tensor([class_index]))
        for segment, class_index in islice(interleaved, max_count)
    ]


def train_tar(
    clips: Sequence[LabelledClip],
    test_clips: Sequence[LabelledClip],
    name: str,
    plan: TarPlan,
    job: TrainingJob,
) -> ClassificationResult | None:
    """Returns the test result, or None without `test_clips` or outside the main process."""
    if shared := set(map(get_source, clips)) & set(map(get_source, test_clips)):
        raise UserError(f"{min(shared)} is among both the training and the test videos")
    options = plan.checkpoint.network.options if plan.checkpoint else plan.network_options
    input_type = options.get("form", "motion")
    examples = find_examples(clips, input_type, job.cache_directory)
    test_examples = find_examples(test_clips, input_type, job.cache_directory)
    torch.manual_seed(job.seed)
    network, has_new_head = _create_network(plan, examples)
    if unknown := set(test_examples) - set(network.classes):
        raise UserError(
            f"the test videos show {min(unknown)}, but no training video does. "
            "Add some, or give --two-class"
        )
    counts = ", ".join(f"{len(examples[label])} {label}" for label in network.classes)
    test_count = sum(map(len, test_examples.values()))
    log.info("Training on %s; testing on %d", counts, test_count)
    if not test_count:
        log.info("For a test result, give --test videos or more sources")
    loss, step_count = _Loss(network, plan), job.step_count or DEFAULT_STEP_COUNT
    sample_training_batch = partial(sample_batch, examples, network.classes, plan.use_paper_recipe)
    is_resuming = (job.output_directory / PROGRESS_FILE).exists()
    if has_new_head and not plan.use_paper_recipe and not is_resuming:
        fit_head(network, *sample_head_features(examples, network, step_count, job.seed))

    origin = plan.checkpoint.trained_on if plan.checkpoint else "ImageNet"
    trained_on = f"{origin}; then {name} ({counts})"
    recipe = PAPER_RECIPE if plan.use_paper_recipe else DEFAULT_RECIPE
    batch_size = PAPER_BATCH_SIZE if plan.use_paper_recipe else DEFAULT_BATCH_SIZE
    description = f"{trained_on} {network.options} {plan.format_description()}"
    run = Run(step_count, job.batch_size or batch_size, job.seed, recipe, description)
    held_out = _build_held_out_batches(
        test_examples, network.classes, min(HELD_OUT_WINDOW_COUNT, step_count)
    )
    if not train_model(loss, sample_training_batch, run, job.output_directory, held_out):
        return None
    Checkpoint(network, trained_on).save(job.output_directory)
    return evaluate_tar(network, test_examples) if test_examples else None
