"""Mixed faults against a live daemon. `make trial-faults` runs 200 of them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.store_faults import mount_tmpfs

IS_FULL_TRIAL = bool(os.environ.get("SHIFTWATCH_FULL_TRIALS"))
FAULT_COUNT = 200 if IS_FULL_TRIAL else 10
SEED = 1


@pytest.mark.slow
@pytest.mark.timeout(3600 if IS_FULL_TRIAL else 600)
def test_mixed_faults_lose_no_readable_event_and_show_no_masked_pixel(data, tmp_path):
    data_directory = tmp_path / "disk/data"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    with mount_tmpfs(tmp_path / "disk", 400 if IS_FULL_TRIAL else 64) as (_, prefix):
        subprocess.run([*prefix, "cp", "-r", data, data_directory], check=True)
        arguments = [data_directory, tmp_path, str(FAULT_COUNT), str(SEED)]
        command = [*prefix, sys.executable, "-m", "support.fault_trial", *arguments]
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    report = json.loads((tmp_path / "report.json").read_text())
    print(report)
    assert report["lost_ids"] == []
    assert report["unmasked_count"] == 0
    assert report["recovery_count"] > 0
    assert report["announced_count"] > report["recovery_count"]
    assert all(report["image_counts"].values())
