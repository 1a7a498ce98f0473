"""Selects the inference backend."""

import logging
from pathlib import Path

from shiftwatch.core import board
from shiftwatch.core.errors import UserError
from shiftwatch.inference.backend import Backend
from shiftwatch.inference.bundle import Bundle
from shiftwatch.inference.failover import FailoverBackend
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend, open_cuda

log = logging.getLogger(__name__)


def open_backend(bundle: Bundle, choice: str, data_directory: Path, build: bool = False) -> Backend:
    """`choice` is the `backend` setting. With `build`, "auto" builds missing TensorRT engines."""
    if choice == "cpu":
        return OnnxRuntimeBackend(bundle)
    if choice == "auto":
        return _open_best_backend(bundle, data_directory, build)
    try:
        if choice == "cuda":
            return open_cuda(bundle)
        # A build would block start-up and signal handling for longer than systemd's timeout.
        failover = FailoverBackend(OnnxRuntimeBackend(bundle), data_directory, build=False)
        failover.start_tensorrt()
    except UserError as error:
        raise UserError(
            f"the {choice} backend cannot run here: {error}. "
            "`shiftwatch doctor` gives details; or set `backend: auto`"
        ) from None
    failover.start_supervision()
    return failover


def _open_best_backend(bundle: Bundle, data_directory: Path, build: bool) -> Backend:
    if not board.may_have_gpu():
        backend = OnnxRuntimeBackend(bundle)
        backend.description += " (no NVIDIA GPU was found)"
        return backend
    failover = FailoverBackend(_open_fallback_backend(bundle), data_directory, build)
    if not build:  # an offline job stays on one backend, so that it is reproducible
        try:
            failover.start_tensorrt()
        except UserError as error:
            failover.fall_back(str(error))
            return failover
    failover.start_supervision()
    return failover


def _open_fallback_backend(bundle: Bundle) -> OnnxRuntimeBackend:
    if board.is_jetson():  # onnxruntime-gpu has no Jetson build
        return OnnxRuntimeBackend(bundle)
    try:
        return open_cuda(bundle)
    except UserError as error:
        log.warning("%s", error)
        backend = OnnxRuntimeBackend(bundle)
        backend.description += f" ({error})"
        return backend
