"""The interface between the pipeline and an inference runtime, and its self-test."""

import statistics
import time
from contextlib import closing
from typing import Protocol

import numpy as np

from shiftwatch.core.arrays import Float32Array
from shiftwatch.core.errors import UserError
from shiftwatch.inference.bundle import Bundle, ModelName, generate_golden_inputs

# Admits FP16 rounding error, but not the error of one block without its temporal shift.
GPU_TOLERANCE = 0.02


class InferenceStream(Protocol):
    """The recurrent state of one camera in one network. Not thread-safe."""

    def step(self, frame: Float32Array) -> Float32Array:
        """Advances by one frame. Neither array has a batch axis. The caller owns the result."""

    def close(self) -> None: ...


class Backend(Protocol):
    """One loaded copy of a bundle's networks, shared by every camera's thread."""

    @property
    def bundle(self) -> Bundle: ...

    @property
    def description(self) -> str:
        """The active runtime and, after a fallback, its cause. Shown by `shiftwatch status`."""

    def open_stream(self, model: ModelName) -> InferenceStream:
        """Returns a new stream with zero states."""

    def close(self) -> None: ...


def compute_golden_error(backend: Backend, model: ModelName) -> float:
    """The maximum absolute difference from PyTorch's outputs, relative to their maximum."""
    with closing(backend.open_stream(model)) as stream:
        frames = generate_golden_inputs(backend.bundle.get_graph(model).frame)
        outputs = np.stack([stream.step(frame[0]) for frame in frames])
    expected = backend.bundle.load_golden_outputs(model)[:, 0]
    error = np.abs(outputs - expected).max() / max(float(np.abs(expected).max()), 1e-6)
    return float(np.nan_to_num(error, nan=np.inf))


def run_self_test(backend: Backend, models: tuple[ModelName, ...] = ()) -> float:
    """Returns the largest golden error of `models`, or by default of all the bundle's models.

    Raises UserError if it exceeds GPU_TOLERANCE.
    """
    errors = {
        model: compute_golden_error(backend, model)
        for model in models or backend.bundle.model_names
    }
    for model, error in errors.items():
        if error > GPU_TOLERANCE:
            raise UserError(f"{model} differs from its golden outputs by {error:.1%}")
    return max(errors.values())


def measure_step_ms(backend: Backend, model: ModelName) -> float:
    """The median duration of a step, including transfers to and from the device."""
    times_s = []
    with closing(backend.open_stream(model)) as stream:
        for frame in generate_golden_inputs(backend.bundle.get_graph(model).frame):
            started_s = time.perf_counter()
            stream.step(frame[0])
            times_s.append(time.perf_counter() - started_s)
    return 1000 * statistics.median(times_s)
