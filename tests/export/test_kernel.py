"""The CUDA kernel's source, run on the CPU and compiled for the Jetson boards."""

import ctypes
import mmap
import re
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from shiftwatch.core.errors import UserError
from shiftwatch_export import kernel_speed
from shiftwatch_export.kernel import TOLERANCES, BlockOperands, KernelLibrary
from shiftwatch_export.kernel_speed import print_timings, read_block_shapes
from shiftwatch_export.nvcc import SOURCE_DIRECTORY, compile_library
from shiftwatch_models.checkpoints import load_tar
from shiftwatch_models.networks.tar import ShiftedBlock
from support.gpu_tools import compile_for_cpu, use_nvcc


@pytest.fixture(scope="module", params=[1, 132], ids=["Nano", "H100"])
def library(request, tmp_path_factory):
    """The parameter is the GPU's multiprocessor count, which decides the split count."""
    path = tmp_path_factory.mktemp("kernel") / "kernel.so"
    compile_for_cpu(SOURCE_DIRECTORY / "standalone.cu", path, multiprocessor_count=request.param)
    return KernelLibrary(path)


def copy_with_guard_page(tensor):
    """Returns a copy that ends at an inaccessible page, so that an overrun crashes."""
    size = -(-tensor.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = torch.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), dtype=torch.uint8)
    guard_page = ctypes.c_void_p(memory.data_ptr() + size)
    assert ctypes.CDLL(None).mprotect(guard_page, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return memory[size - tensor.nbytes : size].view(tensor.dtype).view(tensor.shape).copy_(tensor)


def assert_matches_pytorch(library, dtype, shape, fold, output_count):
    unguarded = BlockOperands.generate_random(shape, fold, output_count).to("cpu", dtype)
    operands = BlockOperands(*map(copy_with_guard_page, vars(unguarded).values()))
    # The kernel must not read these channels.
    operands.next_frame[:, fold:] = operands.current_frame[:, : 2 * fold] = torch.nan
    output_shape = (shape[0], output_count, *shape[2:])
    output = copy_with_guard_page(torch.full(output_shape, torch.nan, dtype=dtype))
    library.bind_operands(operands, output)()
    assert operands.compute_max_error(output) <= TOLERANCES[dtype]
    return output


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("block_shape", sorted(set(read_block_shapes(2))), ids=str)
def test_every_shifted_block_matches_pytorch(library, dtype, block_shape):
    output = assert_matches_pytorch(library, dtype, *block_shape)
    assert (output.min(), output.max()) == (0, 6)


@given(st.sampled_from(list(TOLERANCES)), st.data())
def test_arbitrary_shapes_match_pytorch(library, dtype, data):
    def draw_integer(maximum, minimum=1):
        return data.draw(st.integers(minimum, maximum))

    channel_count = draw_integer(70, minimum=2)
    shape = draw_integer(3), channel_count, draw_integer(7), draw_integer(7)
    fold, output_count = draw_integer(channel_count // 2), draw_integer(50)
    assert_matches_pytorch(library, dtype, shape, fold, output_count)


def test_fold_above_half_the_channels_is_rejected(library):
    operands = BlockOperands.generate_random((1, 8, 2, 2), fold=5, output_count=4)
    with pytest.raises(UserError, match="launch failed"):
        library.bind_operands(operands, torch.zeros(1, 4, 2, 2))()


def test_benchmark_shapes_match_the_shipped_checkpoint():
    blocks = [block for block in load_tar(None).network.blocks if isinstance(block, ShiftedBlock)]
    expected = [tuple(block.expand[0].weight.shape[:2]) for block in blocks]
    actual = [(output_count, shape[1]) for shape, _, output_count in read_block_shapes(1)]
    assert actual == expected


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_53", "sm_87"])
def test_kernel_compiles_for_jetson_without_spills(architecture, tmp_path, monkeypatch):
    use_nvcc(monkeypatch)
    flags = ["-std=c++14", "-Werror=all-warnings", "-Xptxas=-warn-spills,-warn-lmem-usage,-Werror"]
    flags += ["--keep", f"--keep-dir={tmp_path}"]
    compile_library("standalone.cu", tmp_path / "kernel.so", architecture, *flags)
    assembly = next(tmp_path.glob("*.ptx")).read_text()
    assert "release 12.0" in assembly
    assert f".target {architecture}" in assembly
    assert "fma.rn.f16x2" in assembly
    assert "ld.global.nc.v4" in assembly


def test_compiler_error_is_reported_in_one_line(tmp_path, monkeypatch):
    use_nvcc(monkeypatch)
    with pytest.raises(UserError, match=r"could not compile standalone\.cu: .*sm_1\b"):
        compile_library("standalone.cu", tmp_path / "kernel.so", "sm_1")


@pytest.mark.slow
def test_timing_table_has_a_row_per_type_and_batch_size(library, capsys, monkeypatch):
    def return_fake_time(operation):
        operation()
        return {"run_unfused": 30.0, "run_fused": 20.0}[operation.__name__]

    monkeypatch.setattr(kernel_speed, "BATCH_SIZES", (1, 2))
    print_timings(library, "cpu", {"fake": return_fake_time})
    assert len(re.findall(r"fake +30\.0 +20\.0 +1\.50", capsys.readouterr().out)) == 4


@pytest.mark.slow
def test_timing_command_runs_or_reports_the_missing_gpu():
    command = [sys.executable, "-m", "shiftwatch_export.kernel_speed"]
    result = subprocess.run(command, capture_output=True, text=True)
    if torch.cuda.is_available():
        assert result.returncode == 0, result.stderr
        assert result.stdout.count("graph") == len(TOLERANCES) * len(kernel_speed.BATCH_SIZES)
    else:
        assert result.returncode == 2
        assert "no CUDA GPU" in result.stderr
