"""Runs every benchmark on minimal input, so that each published figure can be regenerated."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.command import require_program

ROOT = Path(__file__).parents[1]
CONCURRENT_RUNS = 3  # several benchmarks mostly wait for a real-time stream


@pytest.mark.slow
def test_every_benchmark_runs_in_smoke_mode(footage, tmp_path):
    for program in ("chromium", "ffmpeg", "motion"):
        require_program(program)
    environment = {"PYTHONPATH": str(ROOT / "tests"), "SHIFTWATCH_FOOTAGE": str(footage)}

    def run_benchmark(script):
        command = [sys.executable, script, "--smoke"]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )

    scripts = sorted(ROOT.glob("bench/*.py"))
    assert scripts
    with ThreadPoolExecutor(CONCURRENT_RUNS) as pool:
        results = dict(zip(scripts, pool.map(run_benchmark, scripts), strict=True))
    failures = [
        f"{script.name} exited with {result.returncode}:\n{result.stderr[-2000:]}"
        for script, result in results.items()
        if result.returncode or not re.search(r"\d", result.stdout)
    ]
    assert not failures, "\n".join(failures)
