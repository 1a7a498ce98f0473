"""`shiftwatch doctor`."""

import pytest
from click.testing import CliRunner

from shiftwatch.cli.doctor import run_doctor
from shiftwatch.core import board
from shiftwatch.video import hardware_decoder
from support import fake_gpu
from support.command import require_program, run_shiftwatch
from support.fake_gpu import build_test_engines, write_script

gpu, toy_bundle = fake_gpu.gpu, fake_gpu.toy_bundle


@pytest.fixture
def invoke_doctor(toy_bundle, tmp_path):
    def invoke(*arguments, code):
        path_options = "--models", toy_bundle.directory, "--data", tmp_path / "data"
        result = CliRunner().invoke(
            run_doctor, map(str, [*path_options, *arguments]), catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        assert result.output.count("Problem: ") == result.output.count(" Remedy: ") >= code
        return result.output

    return invoke


@pytest.fixture
def jetson(tmp_path, monkeypatch):
    release = tmp_path / "nv_tegra_release"
    release.write_text("# R32 (release), REVISION: 7.6, GCID: 1, BOARD: t210ref\n")
    monkeypatch.setattr(board, "TEGRA_RELEASE", release)


def test_cpu_only_device_passes_and_nothing_is_written(invoke_doctor, tmp_path, monkeypatch):
    monkeypatch.setattr(board, "may_have_gpu", lambda: False)
    report = invoke_doctor(code=0)
    for expected in ("Board:", "onnxruntime 1.", "on the CPU", "Self-test:  passed", "ms a frame"):
        assert expected in report
    assert not (tmp_path / "data").exists()


@pytest.mark.slow
def test_jetson_needs_engine_build_then_passes(
    gpu, jetson, invoke_doctor, toy_bundle, tmp_path, monkeypatch
):
    require_program("gst-launch-1.0")
    monkeypatch.setenv("GST_REGISTRY", str(tmp_path.parent / "gstreamer.bin"))
    report = invoke_doctor(code=1)
    assert "Remedy: Run `shiftwatch build`" in report
    assert "nvv4l2decoder" in report
    assert "Decoding:   software" in report
    build_test_engines(toy_bundle, tmp_path / "data")
    monkeypatch.setattr(hardware_decoder, "ELEMENTS", "avdec_h264")
    report = invoke_doctor(code=0)
    for expected in ("R32 (release), REVISION: 7.6\n", "sm_53", "under Python 3.6", "kept tar"):
        assert expected in report
    assert "Back end:   TensorRT 8.2.1.9" in report
    assert "Decoding:   hardware" in report


@pytest.mark.parametrize(
    ("shell_command", "remedy"),
    [
        ("echo \"No module named 'tensorrt'\"", "apt install nvidia-jetpack"),
        ("echo \"No module named 'pycuda'\"", "Install numpy and pycuda"),
        ("ulimit -c 0; kill -ILL $$", "numpy==1.19.4"),
        (
            "echo libnvdla_compiler.so: cannot open shared object file: No such file or directory",
            "apt install nvidia-l4t-dla-compiler",
        ),
        ("echo cuInit failed", "groups video and render"),
        ("exit 1", "import tensorrt, pycuda.driver"),
    ],
)
def test_each_tensorrt_failure_has_remedy(
    invoke_doctor, tmp_path, monkeypatch, shell_command, remedy
):
    monkeypatch.setenv(board.PYTHON_VARIABLE, str(write_script(tmp_path / "python", shell_command)))
    report = invoke_doctor(code=1)
    assert remedy in report
    assert "Self-test:  passed" in report


def test_jetson_container_without_release_file_checks_hardware_decoding(
    invoke_doctor, tmp_path, monkeypatch
):
    (tmp_path / "nvmap").touch()
    monkeypatch.setattr(board, "TEGRA_MEMORY_DEVICE", tmp_path / "nvmap")
    monkeypatch.setattr(board, "TEGRA_RELEASE", tmp_path / "nv_tegra_release")
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "shiftwatch.yaml").write_text("backend: cpu\n")
    report = invoke_doctor("--config", tmp_path / "shiftwatch.yaml", code=1)
    assert "L4T:        unknown" in report
    assert "hardware decoding failed: gst-launch-1.0" in report


def test_report_omits_cameras_and_home_directory(invoke_doctor, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    config = tmp_path / "shiftwatch.yaml"
    config.write_text("cameras:\n  Vault:\n    url: rtsp://viewer:hunter22@127.0.0.1:9/main\n")
    report = invoke_doctor("--config", config, "--models", tmp_path / "nowhere", code=1)
    assert "~/nowhere is not a model bundle" in report
    for secret in ("Vault", "hunter22", "127.0.0.1", str(tmp_path)):
        assert secret not in report


def test_invalid_config_does_not_stop_other_checks(invoke_doctor, tmp_path):
    (tmp_path / "shiftwatch.yaml").write_text("backend: abacus\n")
    report = invoke_doctor("--config", tmp_path / "shiftwatch.yaml", code=1)
    assert "Correct the configuration" in report
    assert "Self-test:  passed" in report


@pytest.mark.slow
def test_command_checks_shipped_models(tmp_path):
    (tmp_path / "shiftwatch.yaml").write_text("backend: cpu\n")
    result = run_shiftwatch(
        "doctor", "--config", tmp_path / "shiftwatch.yaml", "--data", tmp_path / "d"
    )
    assert "Self-test:  passed" in result.stdout
    assert result.stdout.endswith("No problems found.\n")
