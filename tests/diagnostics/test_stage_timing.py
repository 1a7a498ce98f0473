"""`shiftwatch bench`."""

import json

from support.command import run_shiftwatch


def test_bench_accounts_for_every_stage(videos):
    report = json.loads(run_shiftwatch("bench", videos / "runner.mp4", "--format", "json").stdout)
    assert {"decode", "resize", "tar", "predictor", "scoring", "store"} < set(
        report["ms_per_frame"]
    )
    assert all(ms > 0 for ms in report["ms_per_frame"].values())
