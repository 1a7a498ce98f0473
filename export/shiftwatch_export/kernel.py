"""Calls the fused kernel on PyTorch tensors, and computes its reference output."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from shiftwatch.core.errors import UserError

TOLERANCES = {torch.float32: 1e-4, torch.float16: 0.04}
"""Maximum absolute error, on outputs from 0 to 6."""


class KernelArguments(ctypes.Structure):
    """The struct of the same name in cuda/shift_expand.cuh."""

    _fields_ = (("tensors", ctypes.c_void_p * 6), ("shape", ctypes.c_int * 5))


@dataclass(frozen=True)
class BlockOperands:
    """The operands of one shifted block."""

    next_frame: Tensor
    """(batch, channels, height, width)"""
    current_frame: Tensor
    """(batch, channels, height, width)"""
    previous_frame: Tensor
    """(batch, fold, height, width)"""
    weights: Tensor
    """(outputs, channels, 1, 1), with the batch norm folded in."""
    bias: Tensor
    """(outputs,)"""

    @classmethod
    def generate_random(cls, shape: tuple[int, ...], fold: int, output_count: int) -> Self:
        """Seeded operands, scaled so that the output reaches both bounds of ReLU6."""
        batch_size, channel_count, height, width = shape
        rng = torch.Generator().manual_seed(0)
        weights = torch.randn(output_count, channel_count, 1, 1, generator=rng)
        return cls(
            next_frame=torch.randn(shape, generator=rng),
            current_frame=torch.randn(shape, generator=rng),
            previous_frame=torch.randn(batch_size, fold, height, width, generator=rng),
            weights=weights * 3 / channel_count**0.5,
            bias=torch.randn(output_count, generator=rng) + 2,
        )

    def to(self, device: str, dtype: torch.dtype) -> Self:
        return type(self)(*(tensor.to(device, dtype) for tensor in vars(self).values()))

    def run_unfused(self) -> Tensor:
        fold = self.previous_frame.shape[1]
        parts = self.next_frame[:, :fold], self.previous_frame, self.current_frame[:, 2 * fold :]
        return functional.conv2d(torch.cat(parts, dim=1), self.weights, self.bias).clamp_(0, 6)

    def compute_max_error(self, output: Tensor) -> float:
        """The largest absolute difference from a float64 reference. NaN counts as infinity."""
        expected = self.to("cpu", torch.float64).run_unfused()
        return float((output.cpu() - expected).abs().max().nan_to_num(torch.inf))

    def build_arguments(self, weights: Tensor, bias: Tensor, output: Tensor) -> KernelArguments:
        """The result holds raw pointers, so the caller must keep the tensors alive."""
        batch_size, channel_count, height, width = self.current_frame.shape
        fold = self.previous_frame.shape[1]
        tensors = self.next_frame, self.current_frame, self.previous_frame, weights, bias, output
        return KernelArguments(
            tuple(tensor.data_ptr() for tensor in tensors),
            (batch_size, channel_count, fold, len(bias), height * width),
        )


class KernelLibrary:
    """A shared library compiled from cuda/standalone.cu."""

    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path))

    def _pack_weights(self, weights: Tensor) -> Tensor:
        source = weights.float().cpu()
        is_half = weights.dtype == torch.float16
        arguments = is_half, ctypes.c_void_p(source.data_ptr()), *weights.shape[:2]
        element_count = self._library.shiftwatch_pack_weights(*arguments, None)
        packed = torch.empty(element_count, dtype=weights.dtype)
        self._library.shiftwatch_pack_weights(*arguments, ctypes.c_void_p(packed.data_ptr()))
        return packed.to(weights.device)

    def bind_operands(self, operands: BlockOperands, output: Tensor) -> Callable[[], None]:
        """Returns a function that computes `output` on PyTorch's current stream."""
        weights, bias = self._pack_weights(operands.weights), operands.bias.float()
        is_half = output.dtype == torch.float16

        def launch_kernel() -> None:
            arguments = ctypes.byref(operands.build_arguments(weights, bias, output))
            stream = torch.cuda.current_stream().cuda_stream if output.is_cuda else 0
            status = self._library.shiftwatch_launch(is_half, arguments, ctypes.c_void_p(stream))
            if status:
                raise UserError(f"the kernel launch failed with CUDA error {status}")

        return launch_kernel
