"""`make trial-worker`: make-worker.sh compiles the locked pycuda for each JetPack's Python.

It runs on x86-64, against CUDA's headers and its stub driver library.
"""

import re
import shutil

import pytest

from support.scripts import REPOSITORY_ROOT, SCRIPT_DIRECTORY, TRIAL_DIRECTORY, run_command

# Runs in a mount namespace. $1 becomes the system Python, with no packages, and $2 its CUDA.
FAKE_JETPACK_SCRIPT = """
mount -t tmpfs tmpfs /opt
mount -t tmpfs tmpfs /usr/local
mount -t tmpfs tmpfs "$("$1" -c 'import site; print(site.getsitepackages()[0])')"
mkdir -p /opt/shiftwatch /opt/driver /usr/local/cuda /usr/local/bin
printf '#!/bin/sh\\nexec "%s" "$@"\\n' "$1" >/opt/python3
chmod +x /opt/python3
mount --bind /opt/python3 /usr/bin/python3
ln -s "$1-config" /usr/local/bin/python3-config
ln -s "$2/include" /usr/local/cuda/include
ln -s "$2/lib" /usr/local/cuda/lib64
ln -s "$2/lib/stubs/libcuda.so" /opt/driver/libcuda.so.1
./make-worker.sh
./make-worker.sh
LD_LIBRARY_PATH=/opt/driver /opt/shiftwatch/worker/bin/python3 -I -c "$3"
"""
# It must not call the driver: the stub sets no error string, and pycuda reads an invalid pointer.
IMPORT_CHECK_TEMPLATE = """
import pycuda.driver as cuda
for name in {names}:
    getattr(cuda, name)
print(cuda.get_version()[:2])
"""
# The development environment has no pip.
PIP_COMMAND = (REPOSITORY_ROOT / ".tools/uv/bin/uv", "tool", "run", "pip")


def create_minimal_kit(directory, target, python_version):
    """Copies make-worker.sh and downloads its inputs, with x86-64 wheels."""
    shutil.copy(SCRIPT_DIRECTORY / "common.sh", directory)
    shutil.copy(SCRIPT_DIRECTORY / "kit/make-worker.sh", directory)
    options = (f"--python-version={python_version}", "--only-binary=:all:", "--no-deps")
    options += ("--requirement", SCRIPT_DIRECTORY / f"lock/worker-{python_version}.txt")
    run_command(*PIP_COMMAND, "download", *options, "--dest", directory / "worker" / python_version)
    _, url_path = (SCRIPT_DIRECTORY / f"lock/pycuda-{target}.sha256").read_text().split()
    url = f"https://files.pythonhosted.org/packages/{url_path}"
    run_command("curl", "-fsSL", "--output", directory / "worker/pycuda.tar.gz", url)


def configure_nano_toolchain(conda_prefix, cuda_root, download_directory):
    """Installs a cuda.h that the Nano's pycuda supports. Returns the variables for gcc 7.5."""
    options = ("--no-deps", "--target", download_directory)
    run_command(*PIP_COMMAND, "install", *options, "nvidia-cuda-runtime-cu11==11.7.99")
    shutil.copy(download_directory / "nvidia/cuda_runtime/include/cuda.h", cuda_root / "include")
    compiler_prefix = f"{conda_prefix}/bin/x86_64-conda-linux-gnu"
    return {
        "CC": f"{compiler_prefix}-gcc",
        "CXX": f"{compiler_prefix}-g++",
        "LDSHARED": f"{compiler_prefix}-g++ -shared",
        "CPATH": f"{conda_prefix}/include",  # for crypt.h
    }


def list_driver_names_used_by_server():
    server_directory = REPOSITORY_ROOT / "appliance/shiftwatch/inference/tensorrt_server"
    source = "".join(path.read_text() for path in server_directory.glob("*.py"))
    return sorted(set(re.findall(r"\bcuda\.(\w+)", source)))


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("target", "python_version", "cuda_version"),
    [("nano", "3.6", (11, 7)), ("orin", "3.10", (12, 6)), ("orin", "3.12", (13, 2))],
)
def test_pycuda_compiles_once_and_has_every_name_that_the_server_uses(
    target, python_version, cuda_version, tmp_path
):
    create_minimal_kit(tmp_path, target, python_version)
    conda_prefix = TRIAL_DIRECTORY / f"python-{python_version}"
    cuda_root = shutil.copytree(conda_prefix / "targets/x86_64-linux", tmp_path / "cuda")
    environment = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"}
    if target == "nano":
        environment |= configure_nano_toolchain(conda_prefix, cuda_root, tmp_path)
    driver_names = list_driver_names_used_by_server()
    assert "mem_alloc" in driver_names
    shell = ("unshare", "--mount", "sh", "-ec", FAKE_JETPACK_SCRIPT, "sh")
    import_check = IMPORT_CHECK_TEMPLATE.format(names=driver_names)
    arguments = (conda_prefix / "bin/python3", cuda_root, import_check)
    result = run_command(*shell, *arguments, cwd=tmp_path, env=environment)
    assert result.stderr == "Compiling pycuda, which takes some minutes\n"
    assert result.stdout == f"{cuda_version}\n"
