"""Writes the lock files in this directory. Usage: `update.py UV_PATH`, from `make lock`.

The daemon's wheels are not locked here: every kit installs make/locks/runtime.txt.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

LOCK_DIRECTORY = Path(__file__).parent
PYTHON_VERSION = (LOCK_DIRECTORY.parents[1] / ".python-version").read_text().strip()

# The Nano's bundled glibc. 2.33 added the loader's --argv0. From 2.38, threads start with clone3,
# which the seccomp profile of an old Docker rejects with EPERM.
BUNDLED_GLIBC_VERSION = "2.34"

# Dependencies that serve only compilers, terminals and GUIs, or that the system provides.
EXCLUDED_CONDA_PACKAGES = re.compile(
    r"_openmp_mutex|ca-certificates|kernel-headers.*|ld_impl.*|libgcc-ng|libgomp|ncurses"
    r"|packaging|pip|python_abi|readline|setuptools|tk|tzdata|wheel"
)

# By the version of JetPack's Python. NumPy 1.19.5 raises SIGILL on the Nano.
TENSORRT_SERVER_REQUIREMENTS = {
    "3.6": ["pip==21.3.1", "setuptools==59.6.0", "wheel==0.37.1", "numpy==1.19.4"],
    "3.10": ["pip", "setuptools", "numpy<2"],
    "3.12": ["pip", "setuptools", "numpy<2"],
}


def lock_conda_packages(name: str, requirement: str, platform: str, glibc_version: str) -> None:
    """Writes NAME.sha256, with the checksum and the channel-relative path of each package."""
    command = ["micromamba", "create", "--dry-run", "--json", "--name=unused"]
    command += ["--override-channels", "--channel=conda-forge", f"--platform={platform}"]
    environment = os.environ | {"CONDA_OVERRIDE_GLIBC": glibc_version}
    solution = json.loads(subprocess.check_output([*command, requirement], env=environment))
    packages = sorted(solution["actions"]["LINK"], key=lambda package: package["name"])
    lines = [
        f"{package['sha256']}  {package['subdir']}/{package['fn']}\n"
        for package in packages
        if not EXCLUDED_CONDA_PACKAGES.fullmatch(package["name"])
    ]
    (LOCK_DIRECTORY / f"{name}.sha256").write_text("".join(lines))


def lock_tensorrt_server_wheels(uv_path: str, python_version: str) -> None:
    command = [uv_path, "pip", "compile", "-", "--quiet", "--upgrade", "--no-config"]
    command += ["--generate-hashes", "--no-header", "--no-annotate", "--only-binary=:all:"]
    command += [f"--python-version={python_version}", "--python-platform=aarch64-manylinux_2_17"]
    command += [f"--output-file={LOCK_DIRECTORY}/worker-{python_version}.txt"]
    requirements = "\n".join(TENSORRT_SERVER_REQUIREMENTS[python_version])
    subprocess.run(command, input=requirements, text=True, check=True)


def main() -> None:
    python_requirement = f"python={PYTHON_VERSION}"
    lock_conda_packages("python-x86_64", python_requirement, "linux-64", "2.28")
    # A Nano that builds its own kit runs this Python on glibc 2.27.
    lock_conda_packages("python-aarch64", python_requirement, "linux-aarch64", "2.27")
    glibc_requirement = f"sysroot_linux-aarch64={BUNDLED_GLIBC_VERSION}"
    lock_conda_packages("glibc-aarch64", glibc_requirement, "linux-aarch64", BUNDLED_GLIBC_VERSION)
    for python_version in TENSORRT_SERVER_REQUIREMENTS:
        lock_tensorrt_server_wheels(sys.argv[1], python_version)


if __name__ == "__main__":
    main()
