"""TAR's classification loss, and the fit of its head on a frozen backbone."""

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn
from torch.nn import functional

from shiftwatch_models.data.examples import MARGIN_FRAMES, Examples, sample_batch
from shiftwatch_models.networks.tar import Tar
from shiftwatch_models.training.loop import get_accelerator

AUGMENTED_BATCH_COUNT, FULL_FRAME_BATCH_COUNT, BATCH_SIZE = 300, 200, 4
L2_PENALTY = 0.5
# Logit adjustment. Incidents vary more than normal scenes, so those from unseen cameras score
# lower than the training set's. Adding this to the "normal" logit in training compensates.
NORMAL_LOGIT_OFFSET = 0.8


def compute_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    offsets = torch.zeros_like(logits[0])
    offsets[0] = NORMAL_LOGIT_OFFSET
    return functional.cross_entropy(logits + offsets, labels, label_smoothing=0.05)


@torch.enable_grad()
def fit_head(network: Tar, statistics: Tensor, labels: Tensor) -> None:
    """Fits the head by logistic regression. A random head would degrade the backbone."""
    network.eval()
    network.centre.copy_(statistics.mean(dim=0))
    network.gain.copy_(1 / (statistics.std(dim=0) + 0.1))
    head = network.classifier
    nn.init.zeros_(head.weight)
    optimizer = torch.optim.LBFGS(head.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        value = (
            compute_cross_entropy(network.compute_logits(statistics), labels)
            + L2_PENALTY * head.weight.square().sum()
        )
        value.backward()
        return value

    optimizer.step(compute_loss)
    optimizer.zero_grad()


@torch.no_grad()
def sample_head_features(
    examples: Examples, network: Tar, step_count: int, seed: int
) -> tuple[Tensor, Tensor]:
    """Returns pooled features and labels of both augmented crops and full frames.

    `step_count` caps the number of batches of each kind.
    """
    rng, rows, targets = np.random.default_rng(seed), [], []
    device = get_accelerator().device
    network.to(device).eval()
    schedule = [False] * min(AUGMENTED_BATCH_COUNT, step_count) + [True] * min(
        FULL_FRAME_BATCH_COUNT, step_count
    )
    for is_full_frame in track(schedule, "Fitting the head", console=Console(stderr=True)):
        clips, labels = sample_batch(examples, network.classes, is_full_frame, BATCH_SIZE, rng)
        rows.append(
            network.pool_features(
                network.extract_features(clips.to(device))[:, MARGIN_FRAMES:-MARGIN_FRAMES]
            )
        )
        targets.append(labels.to(device))
    return torch.cat(rows), torch.cat(targets)
