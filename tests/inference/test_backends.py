"""Backend selection and failover."""

import os
import signal
import subprocess
from contextlib import closing

import numpy as np
import onnxruntime
import pytest

from shiftwatch.core import board
from shiftwatch.core.errors import UserError
from shiftwatch.inference import failover, selection, tensorrt_client
from shiftwatch.inference.bundle import MODEL_NAMES, generate_golden_inputs, load_bundle
from shiftwatch.inference.onnx_runtime import CPU, CUDA, OnnxRuntimeBackend
from shiftwatch.inference.selection import open_backend
from support import fake_gpu
from support.camera import FakeCamera
from support.command import run_shiftwatch, start_daemon, wait_until
from support.fake_gpu import (
    build_test_engines,
    compute_toy_outputs,
    generate_frames,
    is_process_alive,
)

gpu, toy_bundle = fake_gpu.gpu, fake_gpu.toy_bundle
without_cuda = pytest.mark.skipif(
    CUDA in onnxruntime.get_available_providers(), reason="describes the plain onnxruntime"
)


@pytest.fixture(autouse=True)
def _shorten_retry_delay(monkeypatch):
    monkeypatch.setattr(failover, "MIN_RETRY_DELAY_S", 0.02)


def is_using_tensorrt(backend):
    return backend.description.startswith("TensorRT")


def test_auto_without_a_gpu_starts_no_process(toy_bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(board, "may_have_gpu", lambda: False)
    monkeypatch.delattr(subprocess, "Popen")
    backend = open_backend(toy_bundle, "auto", tmp_path, build=True)
    assert backend.description == "ONNX Runtime on the CPU (no NVIDIA GPU was found)"
    assert isinstance(backend, OnnxRuntimeBackend)


def test_cpu_backend_does_not_initialize_the_gpu(gpu, toy_bundle, tmp_path):
    assert (
        open_backend(toy_bundle, "cpu", tmp_path, build=True).description
        == "ONNX Runtime on the CPU"
    )
    assert not gpu.read_events("init")


@pytest.mark.parametrize(
    ("choice", "scenario", "cause"),
    [
        ("tensorrt", {"no_gpu": True}, "no CUDA-capable device"),
        ("tensorrt", {}, "no engines.*Run `shiftwatch build`"),
        pytest.param("cuda", {}, "needs onnxruntime-gpu", marks=without_cuda),
    ],
)
def test_unavailable_explicit_backend_is_an_error(
    gpu, toy_bundle, tmp_path, choice, scenario, cause
):
    gpu.configure(**scenario)
    with pytest.raises(UserError, match=f"the {choice} backend cannot run here: .*{cause}"):
        open_backend(toy_bundle, choice, tmp_path, build=True)


@without_cuda
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_silent_cuda_fallback_to_cpu_is_rejected(toy_bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    with pytest.raises(UserError, match="cannot use CUDA"):
        open_backend(toy_bundle, "cuda", tmp_path)


@without_cuda
def test_auto_reports_the_cause_of_each_fallback(gpu, toy_bundle, tmp_path, caplog):
    gpu.configure(no_gpu=True)
    with closing(open_backend(toy_bundle, "auto", tmp_path)) as backend:
        assert backend.description.startswith("ONNX Runtime on the CPU")
        for cause in ("cuInit failed", "needs onnxruntime-gpu"):
            assert cause in backend.description
            assert cause in caplog.text


def test_auto_prefers_cuda_to_cpu(gpu, toy_bundle, tmp_path, monkeypatch):
    cuda = OnnxRuntimeBackend(toy_bundle)
    monkeypatch.setattr(selection, "open_cuda", lambda bundle: cuda)
    with closing(open_backend(toy_bundle, "auto", tmp_path)) as backend:
        assert backend.active is cuda
    assert not gpu.read_events("build")


@pytest.mark.slow
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["crash", "hang"])
def test_failed_server_restarts_with_the_same_outputs(
    gpu, toy_bundle, tmp_path, monkeypatch, caplog, fault
):
    build_test_engines(toy_bundle, tmp_path)
    frames = generate_frames(9)
    with closing(open_backend(toy_bundle, "auto", tmp_path)) as backend:
        stream = backend.open_stream("tar")
        outputs = list(map(stream.step, frames[:3]))
        gpu.configure(no_gpu=True)
        with monkeypatch.context() as patch:
            patch.setattr(tensorrt_client, "STEP_TIMEOUT_S", 0.3)
            os.kill(gpu.pid, fault)
            outputs += map(stream.step, frames[3:6])
        assert not is_using_tensorrt(backend)
        assert "TensorRT failed: the server" in caplog.text
        gpu.configure(no_gpu=False)
        wait_until(lambda: is_using_tensorrt(backend))
        outputs += map(stream.step, frames[6:])
        assert "restart 1" in backend.description
    np.testing.assert_allclose(outputs, compute_toy_outputs(frames), atol=1e-5)
    assert not any(is_process_alive(pid) for pid, _ in gpu.read_events("init"))


@pytest.mark.slow
def test_idle_server_is_restarted_after_a_crash(gpu, toy_bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(failover, "PING_INTERVAL_S", 0.05)
    build_test_engines(toy_bundle, tmp_path)
    with closing(open_backend(toy_bundle, "tensorrt", tmp_path)) as backend:
        assert is_using_tensorrt(backend)
        os.kill(gpu.pid, signal.SIGKILL)
        wait_until(lambda: "restart 1, after TensorRT failed" in backend.description)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODEL_NAMES)
def test_replay_restores_the_state_of_the_default_networks(backend, tmp_path, model):
    failover_backend = failover.FailoverBackend(backend, tmp_path, build=False)
    stream = failover_backend.open_stream(model)
    *earlier, last = generate_golden_inputs(backend.bundle.get_graph(model).frame)
    for frame in earlier:
        stream.step(frame[0])
    failover_backend._fallback_backend = OnnxRuntimeBackend(backend.bundle)
    golden = backend.bundle.load_golden_outputs(model)
    assert np.abs(stream.step(last[0]) - golden[-1, 0]).max() < 0.01 * np.abs(golden).max()


@pytest.mark.slow
def test_failed_build_is_reported_and_not_retried(gpu, toy_bundle, tmp_path):
    gpu.configure(fail_build=["tar plain FP16", "tar fused FP16", "tar plain FP32"])
    with closing(open_backend(toy_bundle, "auto", tmp_path, build=True)) as backend:
        wait_until(lambda: "engines failed" in backend.description)
        start_count = len(gpu.read_events("init"))
        wait_until(lambda: len(gpu.read_events("init")) >= start_count + 2)
        assert "out of memory" in backend.description
    assert len(gpu.read_events("build")) == 3


@pytest.mark.slow
def test_close_terminates_a_build(gpu, toy_bundle, tmp_path):
    gpu.configure(block_build=True)
    with closing(open_backend(toy_bundle, "auto", tmp_path, build=True)):
        wait_until(lambda: gpu.read_events("build"))
    wait_until(lambda: not is_process_alive(gpu.pid))


@pytest.mark.slow
def test_daemon_analyses_during_a_build_and_then_switches_backend(gpu, normal_recording, tmp_path):
    gpu.configure(block_build=True)
    with (
        FakeCamera(normal_recording) as camera,
        start_daemon(tmp_path / "data", camera.url) as daemon,
    ):

        def wait_for_more_frames():
            before = daemon.get_camera_status()["frames_analysed"]
            wait_until(lambda: daemon.get_camera_status()["frames_analysed"] > before + 5)

        wait_until(lambda: "being built: building tar" in daemon.get_status().get("backend", ""))
        wait_for_more_frames()
        assert "being built" in run_shiftwatch("status", "--data", daemon.data).stdout
        gpu.configure(block_build=False)
        wait_until(lambda: daemon.get_status()["backend"].startswith("TensorRT 8.2"), 120)
        wait_for_more_frames()
        daemon.stop()
    assert "now running with TensorRT" in daemon.log
    assert "analysis failed" not in daemon.log
    assert not is_process_alive(gpu.pid)


@pytest.mark.skipif(CUDA not in onnxruntime.get_available_providers(), reason="needs a CUDA GPU")
def test_cuda_passes_the_self_test(tmp_path):
    assert open_backend(load_bundle(), "cuda", tmp_path).description == "ONNX Runtime on CUDA"
