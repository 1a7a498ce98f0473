"""`python -m shiftwatch_export.kernel_speed`: verifies and times the kernel on a CUDA GPU."""

import statistics
import sys
from collections.abc import Callable
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import torch

from shiftwatch.cli.output import print_table
from shiftwatch.core.errors import UserError
from shiftwatch.inference.bundle import load_bundle
from shiftwatch_export.kernel import TOLERANCES, BlockOperands, KernelLibrary
from shiftwatch_export.limits import PLUGIN
from shiftwatch_export.nvcc import compile_library

BATCH_SIZES = (1, 4, 16)
WARM_UP_COUNT, CALLS_PER_SAMPLE, SAMPLE_COUNT = 3, 20, 30

Operation = Callable[[], object]
Timer = Callable[[Operation], float]
BlockShape = tuple[tuple[int, ...], int, int]
"""A shifted block's input shape, fold and output channel count."""


def read_block_shapes(batch_size: int) -> list[BlockShape]:
    """The shapes of the default bundle's shifted blocks, in execution order."""
    bundle = load_bundle()
    tar = bundle.manifest.tar
    graph = onnx.load(bundle.directory / str(tar.plugin_file), load_external_data=False).graph
    state_shapes = {f"state{index}": shape for index, shape in enumerate(tar.states)}
    block_shapes = []
    for node in graph.node:
        if node.op_type == PLUGIN:
            current_shape, previous_shape = (state_shapes[name] for name in node.input[1:])
            output_count = onnx.helper.get_node_attr_value(node, "out_channels")
            block_shapes.append(((batch_size, *current_shape[1:]), previous_shape[1], output_count))
    return block_shapes


def _repeat_operation(operation: Operation, count: int) -> None:
    for _ in range(count):
        operation()


def _measure_median_us(run_sample: Operation) -> float:
    """The median time per call, where `run_sample` makes CALLS_PER_SAMPLE calls."""
    samples_ms = []
    for _ in range(SAMPLE_COUNT):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        run_sample()
        end.record()
        end.synchronize()
        samples_ms.append(start.elapsed_time(end))
    return float(statistics.median(samples_ms)) * 1000 / CALLS_PER_SAMPLE


def measure_eager_us(operation: Operation) -> float:
    """The time per call, including Python and launch overhead."""
    _repeat_operation(operation, WARM_UP_COUNT)
    return _measure_median_us(lambda: _repeat_operation(operation, CALLS_PER_SAMPLE))


def measure_graph_us(operation: Operation) -> float:
    """The time per call in a CUDA graph, which excludes Python and most launch overhead."""
    with torch.cuda.stream(torch.cuda.Stream()):
        _repeat_operation(operation, WARM_UP_COUNT)  # cuDNN cannot autotune during a capture
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        _repeat_operation(operation, CALLS_PER_SAMPLE)
    return _measure_median_us(graph.replay)


def _prepare_operations(
    library: KernelLibrary, device: str, dtype: torch.dtype, batch_size: int
) -> tuple[Operation, Operation]:
    """Verifies each block, and returns operations that run all of them: unfused, and fused."""
    blocks, launchers = [], []
    for block_shape in read_block_shapes(batch_size):
        operands = BlockOperands.generate_random(*block_shape).to(device, dtype)
        output = torch.full_like(operands.run_unfused(), torch.nan).contiguous()
        launch_kernel = library.bind_operands(operands, output)
        launch_kernel()
        if (error := operands.compute_max_error(output)) > TOLERANCES[dtype]:
            raise UserError(f"the kernel's error is {error:.3g} for {block_shape} in {dtype}")
        blocks.append(operands)
        launchers.append(launch_kernel)

    def run_unfused() -> None:
        for operands in blocks:
            operands.run_unfused()

    def run_fused() -> None:
        for launch_kernel in launchers:
            launch_kernel()

    return run_unfused, run_fused


def print_timings(library: KernelLibrary, device: str, timers: dict[str, Timer]) -> None:
    """Prints the total time of all shifted blocks, for each type, batch size and timer."""
    rows = []
    for dtype, batch_size in product(TOLERANCES, BATCH_SIZES):
        run_unfused, run_fused = _prepare_operations(library, device, dtype, batch_size)
        type_name = str(dtype).removeprefix("torch.")
        for mode, measure_us in timers.items():
            unfused_us, fused_us = measure_us(run_unfused), measure_us(run_fused)
            timings = f"{unfused_us:.1f}", f"{fused_us:.1f}", f"{unfused_us / fused_us:.2f}"
            rows.append((type_name, batch_size, mode, *timings))
    print_table(("TYPE", "BATCH", "MODE", "UNFUSED µs", "FUSED µs", "SPEED-UP"), rows)


def main() -> None:
    if not torch.cuda.is_available():
        raise UserError("PyTorch finds no CUDA GPU. Run this on a machine that has one")
    torch.backends.cudnn.benchmark = True
    major, minor = torch.cuda.get_device_capability()
    with TemporaryDirectory() as temporary_directory:
        library_path = Path(temporary_directory) / "kernel.so"
        compile_library("standalone.cu", library_path, f"sm_{major}{minor}")
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
        timers: dict[str, Timer] = {"graph": measure_graph_us, "eager": measure_eager_us}
        print_timings(KernelLibrary(library_path), "cuda", timers)


if __name__ == "__main__":
    try:
        main()
    except UserError as user_error:
        print(f"Error: {user_error}", file=sys.stderr)
        sys.exit(2)
