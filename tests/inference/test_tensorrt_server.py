"""The TensorRT server and its protocol, under Python 3.6."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from shiftwatch.core.board import PYTHON_VARIABLE
from shiftwatch.core.errors import UserError
from shiftwatch.inference import tensorrt_client
from shiftwatch.inference.backend import run_self_test
from shiftwatch.inference.bundle import load_bundle
from shiftwatch.inference.engine_cache import EngineCandidate
from shiftwatch.inference.tensorrt_backend import TensorRtBackend, start_tensorrt_server
from shiftwatch.inference.tensorrt_client import TensorRtServerError
from support import fake_gpu
from support.command import wait_until
from support.fake_gpu import compute_toy_outputs, generate_frames, is_process_alive, write_script

gpu, toy_bundle = fake_gpu.gpu, fake_gpu.toy_bundle
VERSIONS = ["8.2.1.9", "10.3.0", "11.0.0"]


def open_test_backend(bundle, directory):
    client, engines = (
        start_tensorrt_server(bundle),
        [EngineCandidate(model=model) for model in bundle.model_names],
    )
    half = not client.device_info["tensorrt"].startswith("11.")
    for engine in engines:
        graph = str(bundle.directory / bundle.get_graph(engine.model).file)
        client.call("build_engine", graph_path=graph, half=half, path=str(directory / engine.file))
    return closing(TensorRtBackend(bundle, client, directory, engines))


@pytest.mark.slow
@pytest.mark.parametrize("version", VERSIONS)
def test_both_networks_match_their_golden_outputs(gpu, tmp_path, version):
    gpu.configure(version=version)
    with open_test_backend(load_bundle(), tmp_path) as backend:
        assert backend.client.device_info["python"].startswith("3.6.")
        assert version in backend.description
        assert run_self_test(backend) < 1e-3


@pytest.mark.parametrize("version", VERSIONS)
def test_concurrent_streams_have_independent_states(gpu, toy_bundle, tmp_path, version):
    gpu.configure(version=version)
    directory = tmp_path / "café"
    directory.mkdir()
    with open_test_backend(toy_bundle, directory) as backend:

        def run_camera(camera):
            frames = generate_frames(20, seed=camera)
            with closing(backend.open_stream(backend.bundle.model_names[camera % 2])) as stream:
                np.testing.assert_allclose(
                    list(map(stream.step, frames)), compute_toy_outputs(frames), atol=1e-5
                )

        with ThreadPoolExecutor(5) as pool:
            list(pool.map(run_camera, range(12)))


def test_new_stream_reuses_memory_with_zero_states(gpu, toy_bundle, tmp_path):
    with open_test_backend(toy_bundle, tmp_path) as backend:
        allocation_count, frames = len(gpu.read_events("alloc")), generate_frames(3)
        for _ in range(4):
            with closing(backend.open_stream("tar")) as stream:
                np.testing.assert_allclose(
                    list(map(stream.step, frames)), compute_toy_outputs(frames), atol=1e-5
                )
        assert len(gpu.read_events("alloc")) == allocation_count > 0


def test_double_close_does_not_free_another_stream(gpu, toy_bundle, tmp_path):
    with open_test_backend(toy_bundle, tmp_path) as backend:
        closed_stream, frames = backend.open_stream("tar"), generate_frames(2)
        closed_stream.close()
        open_stream = backend.open_stream("tar")
        open_stream.step(frames[0])
        closed_stream.close()
        backend.open_stream("tar")
        np.testing.assert_allclose(
            open_stream.step(frames[1]), compute_toy_outputs(frames)[1], atol=1e-5
        )


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda gpu: os.kill(gpu.pid, signal.SIGKILL), "died: Killed"),
        (lambda gpu: os.kill(gpu.pid, signal.SIGSTOP), "did not answer within 0.3 s"),
        (lambda gpu: gpu.configure(gain={"tar plain FP16": float("inf")}), "not a number"),
    ],
    ids=["crash", "hang", "overflow"],
)
def test_failure_terminates_the_server_and_names_the_cause(
    gpu, toy_bundle, tmp_path, monkeypatch, fault, cause
):
    descriptor_count = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    with open_test_backend(toy_bundle, tmp_path) as backend:
        stream = backend.open_stream("tar")
        if "answer" in cause:
            monkeypatch.setattr(tensorrt_client, "STEP_TIMEOUT_S", 0.3)
        fault(gpu)
        for frame in generate_frames(2):
            with pytest.raises(TensorRtServerError, match=cause):
                stream.step(frame)
        wait_until(lambda: not is_process_alive(gpu.pid))
        assert len(os.listdir("/proc/self/fd")) <= descriptor_count  # noqa: PTH208


def test_server_ignores_process_group_signals(gpu, toy_bundle):
    with closing(start_tensorrt_server(toy_bundle)) as client:
        os.kill(gpu.pid, signal.SIGINT)
        os.kill(gpu.pid, signal.SIGTERM)
        assert client.call("get_device_info") == client.device_info


def test_missing_gpu_is_a_user_error(gpu, toy_bundle):
    gpu.configure(no_gpu=True)
    with pytest.raises(UserError, match="does not start: cuInit failed"):
        start_tensorrt_server(toy_bundle)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("echo 'libc is too old' >&2; exit 3", r"status 3 \(last output: libc is too old\)"),
        (f'exec {sys.executable} -S "$@"', "No module named"),
    ],
)
def test_unusable_python_error_names_the_cause(toy_bundle, tmp_path, monkeypatch, text, cause):
    python = tmp_path / "python"
    monkeypatch.setenv(PYTHON_VARIABLE, str(write_script(python, text) if text else python))
    with pytest.raises(UserError, match=cause):
        start_tensorrt_server(toy_bundle)


@pytest.mark.slow
def test_server_exits_with_its_parent_during_a_build(gpu, toy_bundle, tmp_path):
    gpu.configure(block_build=True)
    command = [sys.executable, "-m", "shiftwatch", "build", "--models", toy_bundle.directory]
    with subprocess.Popen([*command, "--data", tmp_path / "data"]) as parent:
        try:
            wait_until(lambda: gpu.read_events("build"))
        finally:
            parent.kill()
    wait_until(lambda: not is_process_alive(gpu.pid))
