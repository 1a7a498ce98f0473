"""What this machine is, from a few files and without loading any driver."""

import os
from pathlib import Path

TEGRA_RELEASE = Path("/etc/nv_tegra_release")
TEGRA_MEMORY_DEVICE = Path("/dev/nvmap")
PYTHON_VARIABLE = "SHIFTWATCH_TENSORRT_PYTHON"
# A driver makes its device nodes only at first use, so its folder in /proc counts too.
_GPU_SIGNS = ("/dev/nvidiactl", "/dev/dxg", "/proc/driver/nvidia")


def is_jetson() -> bool:
    """NVIDIA's container runtime mounts TEGRA_MEMORY_DEVICE, but not always TEGRA_RELEASE."""
    return TEGRA_RELEASE.exists() or TEGRA_MEMORY_DEVICE.exists()


def may_have_gpu() -> bool:
    named = bool(os.environ.get(PYTHON_VARIABLE))
    return named or is_jetson() or any(os.access(each, os.F_OK) for each in _GPU_SIGNS)


def get_tensorrt_python() -> str:
    """JetPack's bindings exist for the system's own Python only."""
    return os.environ.get(PYTHON_VARIABLE) or "/usr/bin/python3"
