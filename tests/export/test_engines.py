"""`shiftwatch build`: engine selection and cache invalidation."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from shiftwatch.core.errors import UserError
from shiftwatch.inference.bundle import Bundle
from shiftwatch.inference.engine_cache import (
    ENGINE_MANIFEST_FILE,
    get_engine_directory,
    read_engine_manifest,
)
from shiftwatch.inference.tensorrt_backend import EngineNotBuiltError, open_cached_engines
from shiftwatch_export import building
from support import fake_gpu
from support.command import run_expecting_error, wait_until
from support.fake_gpu import build_test_engines, write_script

gpu, toy_bundle = fake_gpu.gpu, fake_gpu.toy_bundle
PLAIN, FUSED, PLAIN_FP32 = "tar plain FP16", "tar fused FP16", "tar plain FP32"
SLOW_PLAIN = {"delay_s": {PLAIN: 0.02}}
pytestmark = pytest.mark.slow


def list_cache_entries(data_directory):
    return sorted(path for path in (data_directory / "engines").iterdir() if path.is_dir())


@pytest.mark.parametrize(
    ("scenario", "kept", "reason"),
    [
        (SLOW_PLAIN, "fused FP16", "ms a frame"),
        ({"delay_s": {FUSED: 0.02}}, "plain FP16", "ms a frame"),
        (SLOW_PLAIN | {"gain": {FUSED: 1.05}}, "plain FP16", "golden outputs by 5.0%"),
        ({"crash_build": [FUSED]}, "plain FP16", "illegal memory access"),
        ({"fail_build": [PLAIN]}, "fused FP16", "out of memory"),
        ({"gain": {PLAIN: float("nan"), FUSED: 2}}, "plain FP32", "not a number"),
    ],
)
def test_fastest_correct_engine_is_kept(gpu, toy_bundle, tmp_path, scenario, kept, reason):
    gpu.configure(**scenario)
    manifest = build_test_engines(toy_bundle, tmp_path)
    assert [candidate.kind for candidate in manifest.kept] == [kept, "plain FP16"]
    assert reason in str(manifest.rejected[0])
    (directory,) = list_cache_entries(tmp_path)
    assert {path.name for path in directory.iterdir()} == {ENGINE_MANIFEST_FILE, *manifest.sha256}
    assert ("plugin.so" in manifest.sha256) == ("fused" in kept)
    with closing(open_cached_engines(toy_bundle, tmp_path)) as backend:
        assert f"tar {kept}" in backend.description


def test_tensorrt_11_builds_only_fp32_engines(gpu, toy_bundle, tmp_path):
    gpu.configure(version="11.0.0")
    manifest = build_test_engines(toy_bundle, tmp_path)
    assert [candidate.kind for candidate in manifest.kept] == ["plain FP32", "plain FP32"]
    assert not manifest.rejected


def test_plugin_compile_error_selects_the_plain_engine(gpu, toy_bundle, tmp_path):
    write_script(
        gpu.directory / "nvcc", "echo 'fatal error: NvInferRuntime.h: not found' >&2; exit 1"
    )
    manifest = build_test_engines(toy_bundle, tmp_path)
    assert manifest.kept[0].kind == "plain FP16"
    assert "NvInferRuntime.h" in manifest.rejected[0].problem


def test_failed_build_keeps_existing_engines(gpu, toy_bundle, tmp_path):
    manifest = build_test_engines(toy_bundle, tmp_path)
    gpu.configure(fail_build=[PLAIN, FUSED, PLAIN_FP32])
    with pytest.raises(UserError, match=r"no engine works for tar.*out of memory"):
        build_test_engines(toy_bundle, tmp_path, force=True)
    assert list(map(read_engine_manifest, list_cache_entries(tmp_path))) == [manifest]


def test_stale_corrupt_or_incorrect_engines_are_rebuilt(gpu, toy_bundle, tmp_path):
    def triggers_rebuild():
        before = len(gpu.read_events("build"))
        build_test_engines(toy_bundle, tmp_path)
        return len(gpu.read_events("build")) > before

    assert triggers_rebuild()
    assert not triggers_rebuild()
    next(list_cache_entries(tmp_path)[0].glob("tar*.engine")).write_bytes(b"")
    assert triggers_rebuild()
    gpu.configure(gain={"predictor plain FP16": 2})
    with pytest.raises(EngineNotBuiltError, match="predictor differs"):
        open_cached_engines(toy_bundle, tmp_path)
    assert triggers_rebuild()
    gpu.configure(version="10.3.0", gain={})
    (tmp_path / "engines/draft").mkdir()
    for name in map(str, range(building.MAX_CACHE_ENTRIES)):
        (tmp_path / "engines" / name).mkdir()
        (tmp_path / "engines" / name / ENGINE_MANIFEST_FILE).touch()
    assert triggers_rebuild()
    assert len(list_cache_entries(tmp_path)) == building.MAX_CACHE_ENTRIES
    assert not triggers_rebuild()


def test_cache_key_includes_bundle_gpu_and_tensorrt_version(toy_bundle, tmp_path):
    device_info = {"gpu": "Tegra X1", "architecture": "sm_53", "tensorrt": "8.2.1"}
    other = Bundle(toy_bundle.directory, toy_bundle.manifest.model_copy(update={"sha256": {}}))
    names = {
        get_engine_directory(tmp_path, toy_bundle, device_info | {key: "../other"})
        for key in device_info
    }
    names |= {get_engine_directory(tmp_path, bundle, device_info) for bundle in (toy_bundle, other)}
    assert len(names) == 5
    assert {name.parent for name in names} == {tmp_path / "engines"}


def test_concurrent_builds_are_serialized_and_report_progress(
    gpu, toy_bundle, tmp_path, monkeypatch
):
    monkeypatch.setattr(building, "PROGRESS_INTERVAL_S", 0.05)
    gpu.configure(block_build=True)
    lines = []
    with ThreadPoolExecutor() as pool:
        try:
            builds = [
                pool.submit(building.build_engines, toy_bundle, tmp_path, False, lines.append)
                for _ in range(2)
            ]
            for task in ("waiting for another", "building tar"):
                wait_until(
                    lambda task=task: any(task in line and "elapsed" in line for line in lines)
                )
            assert [path.name for path in list_cache_entries(tmp_path)] == ["draft"]
        finally:
            gpu.configure(block_build=False)
    assert builds[0].result() == builds[1].result()
    assert len(gpu.read_events("build")) == 3


def test_build_command_imports_neither_torch_nor_onnx(gpu, toy_bundle, tmp_path):
    code = "import sys; sys.modules.update(torch=None, onnx=None); import shiftwatch.__main__"
    arguments = "build", "--models", toy_bundle.directory.name, "--data", tmp_path / "data"
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments],
        cwd=toy_bundle.directory.parent,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert [line.split(",")[0] for line in result.stdout.splitlines()] == [
        "kept tar",
        "kept predictor",
        "dropped tar",
    ]
    assert "building predictor, plain FP16 (model 2 of 2)" in result.stderr


def test_build_command_without_a_gpu_fails_and_writes_nothing(gpu, tmp_path):
    gpu.configure(no_gpu=True)
    assert "no CUDA-capable device" in run_expecting_error("build", "--data", tmp_path / "data")
    assert not (tmp_path / "data").exists()
