"""The training loop of every network: seeded, resumable and distributed."""

import copy
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from numpy.random import Generator
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer
from torch.utils.data import DataLoader, Dataset

from shiftwatch.core.errors import UserError
from shiftwatch_models.checkpoints import read_tensors, write_tensors
from shiftwatch_models.training.curves import HELD_OUT_PREFIX, Curves, write_curves

log = logging.getLogger(__name__)

PROGRESS_FILE = "progress.safetensors"
SAVE_INTERVAL_S = 60
Batch = tuple[Tensor, ...]
BatchSampler = Callable[[int, Generator], Batch]
"""Returns a random batch of the given size."""


@dataclass(frozen=True)
class Recipe:
    learning_rate: float
    weight_decay: float = 0.05
    sgd: bool = False
    """SGD with momentum and a 10x step decay half way. Otherwise AdamW with cosine decay."""
    patience: int = 0
    """Early stopping: the number of validations without improvement. 0 disables it."""
    at_once: int = 32
    """The micro-batch size. Larger batches use gradient accumulation."""

    def create_optimizer(self, parameters: list[nn.Parameter]) -> Optimizer:
        if self.sgd:
            return SGD(parameters, self.learning_rate, 0.9, weight_decay=self.weight_decay)
        return AdamW(parameters, self.learning_rate, weight_decay=self.weight_decay)

    def compute_learning_rate(self, step: int, steps: int) -> float:
        if self.sgd:
            return self.learning_rate * (0.1 if step >= steps / 2 else 1)
        warm_up = min(1, (step + 1) / (0.05 * steps))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / steps)) / 2


@dataclass(frozen=True)
class TrainingJob:
    """The command-line options that every training command has."""

    output_directory: Path
    cache_directory: Path
    step_count: int | None = None
    batch_size: int | None = None
    seed: int = 0


@dataclass(frozen=True)
class Run:
    """Everything that determines a run's result. Stored, and compared before resuming."""

    steps: int
    batch: int
    seed: int
    recipe: Recipe
    about: str


@cache
def get_accelerator() -> Accelerator:
    on_gpu = torch.cuda.is_available()
    return Accelerator(cpu=not on_gpu, mixed_precision="fp16" if on_gpu else "no")


def shut_down_distributed() -> None:
    """Stops the process group's threads, which would abort the process at interpreter exit."""
    get_accelerator().free_memory()  # the prepared model also references the process group
    get_accelerator().end_training()


class _BatchDataset(Dataset[Batch]):
    """Each step's batch depends on the seed and the step alone, so resuming is exact."""

    def __init__(self, sample_batch: BatchSampler, run: Run, process_index: int) -> None:
        self._sample_batch, self._run, self._process_index = sample_batch, run, process_index

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self._run.seed, self._process_index, step])
        return self._sample_batch(self._run.batch, rng)


@dataclass
class _TrainingState:
    """The state that is saved for resuming."""

    run: Run
    loss: nn.Module
    optimizer: Optimizer
    step: int = 0
    curves: Curves = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def validations_since_best(self) -> int:
        losses = [row["held_out_loss"] for row in self.curves if "held_out_loss" in row]
        return int(np.argmin(losses[::-1])) if losses else 0

    @property
    def is_finished(self) -> bool:
        has_stopped_early = 0 < self.run.recipe.patience <= self.validations_since_best
        return self.step == self.run.steps or has_stopped_early

    def save(self, path: Path) -> None:
        groups = {"model": self.loss.state_dict(), "best": self.best_weights}
        groups |= self.optimizer.state_dict()["state"]
        tensors = {
            f"{group_name}/{name}": tensor
            for group_name, group in groups.items()
            for name, tensor in group.items()
        }
        metadata = {"run": asdict(self.run), "step": self.step, "curves": self.curves}
        write_tensors(path, tensors, metadata)

    def resume(self, path: Path) -> None:
        tensors, metadata = read_tensors(path)
        if metadata["run"] != asdict(self.run):
            raise UserError(
                f"{path.parent} holds a run with other videos or options (it has --max-steps "
                f"{metadata['run']['steps']} and --batch {metadata['run']['batch']}). "
                "Repeat them to resume it, or choose another --out"
            )
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            group, name = key.split("/")
            groups[group][name] = tensor
        self.loss.load_state_dict(groups.pop("model"))
        self.step, self.curves = metadata["step"], metadata["curves"]
        self.best_weights = groups.pop("best", {})
        state = {int(index): values for index, values in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        log.info("resuming after step %d of %d", self.step, self.run.steps)


def _average_metrics(metrics: Sequence[dict[str, Tensor]], prefix: str = "") -> dict[str, float]:
    """Averages over all processes too, so that they stop at the same step."""
    means = {name: torch.stack([row[name] for row in metrics]).mean() for name in metrics[0]}
    return {
        prefix + name: float(get_accelerator().reduce(value, "mean"))
        for name, value in means.items()
    }


def _validate_model(
    state: _TrainingState, recent_metrics: list[dict[str, Tensor]], held_out: Sequence[Batch]
) -> None:
    row = {"step": state.step, **_average_metrics(recent_metrics)}
    if held_out:
        state.loss.eval()
        with torch.no_grad():
            device = get_accelerator().device
            metrics = [state.loss(*(tensor.to(device) for tensor in batch)) for batch in held_out]
        row |= _average_metrics(metrics, HELD_OUT_PREFIX)
    if not math.isfinite(row["loss"]):
        raise UserError(
            f"training diverged before step {state.step}. Try another --seed or --batch"
        )
    state.curves.append(row)
    if held_out and state.run.recipe.patience and not state.validations_since_best:
        state.best_weights = copy.deepcopy(state.loss.state_dict())
    if get_accelerator().is_main_process:
        log.info(", ".join(f"{name.replace('_', ' ')} {value:.5g}" for name, value in row.items()))


def train_model(
    loss: nn.Module,
    sample_batch: BatchSampler,
    run: Run,
    output_directory: Path,
    held_out: Sequence[Batch] = (),
) -> bool:
    """Minimises `loss(*batch)["loss"]`, and plots every metric that `loss` returns.

    Returns True in the main process, which should save the result.
    """
    accelerator, path = get_accelerator(), output_directory / PROGRESS_FILE
    output_directory.mkdir(parents=True, exist_ok=True)
    loss.to(accelerator.device)
    parameters = [parameter for parameter in loss.parameters() if parameter.requires_grad]
    state = _TrainingState(run, loss, run.recipe.create_optimizer(parameters))
    if path.exists():
        state.resume(path)
    prepared_loss, prepared_optimizer = accelerator.prepare(loss, state.optimizer)
    batches = DataLoader(
        _BatchDataset(sample_batch, run, accelerator.process_index),
        batch_size=None,
        sampler=range(0) if state.is_finished else range(state.step, run.steps),
        num_workers=4 if accelerator.device.type == "cuda" else 0,
    )
    is_main_process: bool = accelerator.is_main_process
    if is_main_process:
        log.info("Progress is saved every minute. Repeat the command to resume")
    validation_interval = min(max(run.steps // 10, 10), 500)
    saved_s, recent_metrics = time.monotonic(), []
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), disable=not is_main_process) as progress:
        task = progress.add_task("Training", total=run.steps, completed=state.step)
        for batch in batches:
            loss.train()
            torch.manual_seed(hash((run.seed, state.step, accelerator.process_index)))
            state.optimizer.param_groups[0]["lr"] = run.recipe.compute_learning_rate(
                state.step, run.steps
            )
            for micro_batch in zip(
                *(tensor.split(run.recipe.at_once) for tensor in batch), strict=True
            ):
                metrics = prepared_loss(*(tensor.to(accelerator.device) for tensor in micro_batch))
                accelerator.backward(metrics["loss"] * len(micro_batch[0]) / run.batch)
                recent_metrics.append({name: value.detach() for name, value in metrics.items()})
            accelerator.clip_grad_norm_(parameters, 1.0)
            prepared_optimizer.step()
            prepared_optimizer.zero_grad()
            state.step += 1
            progress.advance(task)
            if state.step % validation_interval == 0 or state.is_finished:
                _validate_model(state, recent_metrics, held_out)
                recent_metrics = []
            if is_main_process and (
                time.monotonic() - saved_s > SAVE_INTERVAL_S or state.is_finished
            ):
                state.save(path)
                write_curves(state.curves, output_directory)
                saved_s = time.monotonic()
            if state.is_finished:
                break
    if state.best_weights:
        loss.load_state_dict(state.best_weights)
    loss.eval()
    return is_main_process
