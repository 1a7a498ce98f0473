"""NVIDIA's tools and libraries, as .ci/setup/gpu.sh and make/gpu.mk install them."""

import os
import subprocess
from pathlib import Path

import pytest

from shiftwatch.inference import tensorrt_server
from shiftwatch_export.nvcc import SOURCE_DIRECTORY
from support.command import require_dependency, require_program

TOOLS_DIRECTORY = Path(__file__).parents[2] / ".tools"
SHIM_DIRECTORY = Path(__file__).parent / "cuda_shim"


def require_tool(path):
    require_dependency(
        (TOOLS_DIRECTORY / path).exists(), f".tools/{path}; run `bash .ci/setup/gpu.sh`"
    )
    return TOOLS_DIRECTORY / path


def use_nvcc(monkeypatch):
    """Puts nvcc 12.0, which supports both sm_53 and sm_87, first on the PATH."""
    monkeypatch.setenv("PATH", str(require_tool("nvcc/bin")), prepend=os.pathsep)


def compile_for_cpu(source, output_path, *flags, multiprocessor_count=1):
    """Compiles CUDA source against the shim, to a shared library."""
    command = [require_program("g++"), "-std=c++14", "-O2", "-march=native", "-fno-strict-aliasing"]
    command += ["-shared", "-fPIC", "-I", SHIM_DIRECTORY, "-I", SOURCE_DIRECTORY]
    command += [f"-DMULTIPROCESSOR_COUNT={multiprocessor_count}", *flags]
    subprocess.run([*command, "-x", "c++", source, "-o", output_path], check=True)
    return output_path


def require_tensorrt_source(major):
    """Returns a checkout of NVIDIA's TensorRT repository. No package contains its headers."""
    if not (directory := os.environ.get(f"TENSORRT_{major}")):
        pytest.skip(f"needs TensorRT's headers; set TENSORRT_{major} as docs/verified.md says")
    return Path(directory).resolve()


def run_python(python, code, *arguments, path=()):
    """Runs `code` with `tensorrt_server` importable, and returns its standard output."""
    search_path = os.pathsep.join(map(str, [Path(tensorrt_server.__file__).parents[1], *path]))
    result = subprocess.run(
        [python, "-B", "-c", code, *arguments],
        env=os.environ | {"PYTHONPATH": search_path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
