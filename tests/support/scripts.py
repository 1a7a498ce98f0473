"""Runs the scripts in systemd/, and system programs."""

import json
import subprocess
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
SCRIPT_DIRECTORY = REPOSITORY_ROOT / "systemd"
TRIAL_DIRECTORY = REPOSITORY_ROOT / ".tools/trials"
ROOT_PARTITION_OFFSET_BYTES = 14 << 20


def run_command(*command, exit_code=0, **options):
    """Asserts the exit code, unless `exit_code` is None."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert exit_code in (None, result.returncode), result.stdout + result.stderr
    return result


def run_script_expecting_error(*command, **options):
    """Asserts exit code 2 and a single error message, and returns that message."""
    stderr = run_command(*command, exit_code=2, **options).stderr
    assert stderr.count("Error: ") == 1, stderr
    return stderr.splitlines()[-1]


def copy_debian_root(destination):
    """Creates an x86-64 root file system with no Python, and this machine's CA certificates."""
    run_command("cp", "-a", TRIAL_DIRECTORY / "amd64", destination)
    run_command("cp", "-L", "/etc/ssl/certs/ca-certificates.crt", destination / "etc/ssl/certs")
    return destination


def create_stock_partitions(image, root_size_mb):
    """Partitions `image` like NVIDIA's: 13 boot partitions, then APP, which is number 1."""
    with image.open("wb") as file:
        file.truncate(ROOT_PARTITION_OFFSET_BYTES + ((root_size_mb + 1) << 20))
    root_start_sector = ROOT_PARTITION_OFFSET_BYTES // 512
    table = ["label: gpt"]
    table += [f"{image}1: start={root_start_sector}, size={root_size_mb * 2048}, name=APP"]
    table += [
        f"{image}{number}: start={(number - 1) * 2048}, size=256, name=BOOT{number}"
        for number in range(2, 15)
    ]
    run_command("sfdisk", "--quiet", "--no-tell-kernel", image, input="\n".join(table))


def list_partitions(image):
    """Returns sfdisk's entries by partition number, without `node`, which has the file's name."""
    table = json.loads(run_command("sfdisk", "--json", image).stdout)["partitiontable"]
    for partition in table["partitions"]:
        del partition["node"]
    return table["partitions"]
