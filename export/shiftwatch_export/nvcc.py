"""Compiles the CUDA sources that ship in the wheel."""

import shutil
import subprocess
from pathlib import Path

from shiftwatch.core.errors import UserError

SOURCE_DIRECTORY = Path(__file__).parent / "cuda"


def compile_library(source_name: str, output_path: Path, architecture: str, *flags: str) -> None:
    """Compiles a shared library for `architecture`, such as "sm_53"."""
    # JetPack does not add nvcc to the PATH.
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        raise UserError("nvcc was not found. Install the CUDA toolkit, or put nvcc on the PATH")
    command = [nvcc, "-O3", f"-arch={architecture}", "-shared", "-Xcompiler", "-fPIC"]
    result = subprocess.run(
        [*command, SOURCE_DIRECTORY / source_name, "-o", output_path, *flags],
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode:
        lines = result.stderr.splitlines() or [f"status {result.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[-1])
        raise UserError(f"nvcc could not compile {source_name}: {cause.strip()}")


def compile_plugin(output_path: Path, architecture: str) -> None:
    compile_library("plugin.cu", output_path, architecture, "-lnvinfer")
