"""Tests that need a Jetson: `make test-jetson`."""

import os
import signal
from contextlib import closing

import numpy as np
import pytest

from shiftwatch.core.board import is_jetson
from shiftwatch.diagnostics.doctor import check_hardware_decoding
from shiftwatch.inference.backend import GPU_TOLERANCE
from shiftwatch.inference.bundle import generate_golden_inputs, load_bundle
from shiftwatch.inference.selection import open_backend
from support.command import run_shiftwatch, wait_until

pytestmark = [
    pytest.mark.jetson,
    pytest.mark.timeout(3600),
    pytest.mark.skipif(not is_jetson(), reason="needs a Jetson's GPU"),
]


@pytest.fixture(scope="module")
def build_result(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("built")
    return data_directory, run_shiftwatch("build", "--data", data_directory).stdout


@pytest.mark.parametrize("kind", ["tar, fused FP16", "tar, plain FP16", "predictor, plain FP16"])
def test_each_engine_builds_and_passes_the_self_test(build_result, kind):
    line = next(line for line in build_result[1].splitlines() if kind in line)
    print(line)
    assert "ms a frame" in line


def test_killed_server_restarts_with_the_same_outputs(build_result):
    bundle = load_bundle()
    with closing(open_backend(bundle, "tensorrt", build_result[0])) as backend:
        stream, outputs = backend.open_stream("tar"), []
        for index, frame in enumerate(generate_golden_inputs(bundle.manifest.tar.frame)):
            if index == 20:
                os.kill(backend.active.client._process.pid, signal.SIGKILL)
            if index == 30:
                wait_until(lambda: backend.description.startswith("TensorRT"), 300)
            outputs.append(stream.step(frame[0]))
    golden = bundle.load_golden_outputs("tar")[:, 0]
    assert np.abs(outputs - golden).max() <= GPU_TOLERANCE * np.abs(golden).max()


def test_hardware_decoding_works():
    assert check_hardware_decoding() is None


def test_doctor_reports_no_problem(build_result):
    assert "Back end:   TensorRT" in run_shiftwatch("doctor", "--data", build_result[0]).stdout
