"""Builds a bundle's TensorRT engines on the device, without torch or onnx."""

import fcntl
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from shiftwatch.core.data_directory import prepare_data_directory
from shiftwatch.core.errors import UserError
from shiftwatch.inference.backend import measure_step_ms, run_self_test
from shiftwatch.inference.bundle import Bundle, ModelName, compute_sha256
from shiftwatch.inference.engine_cache import (
    ENGINE_MANIFEST_FILE,
    PLUGIN_LIBRARY,
    EngineCandidate,
    EngineManifest,
    get_engine_directory,
    read_engine_manifest,
)
from shiftwatch.inference.tensorrt_backend import (
    EngineNotBuiltError,
    TensorRtBackend,
    open_cached_engines,
    start_tensorrt_server,
)
from shiftwatch.inference.tensorrt_client import LOAD_TIMEOUT_S
from shiftwatch_export.nvcc import compile_plugin

BUILD_TIMEOUT_S = 3600.0
PROGRESS_INTERVAL_S = 30.0
# TensorRT 11 has no FP16 builder flag: it takes types from the graph, which is float32.
MAX_FP16_TENSORRT_MAJOR = 10
MAX_CACHE_ENTRIES = 32  # a few MB each, and each camera may have its own bundle

ProgressCallback = Callable[[str], None]


@contextmanager
def _report_elapsed_time(report_progress: ProgressCallback, task: str) -> Iterator[None]:
    """Reports `task` every PROGRESS_INTERVAL_S, because TensorRT 8.2 has no progress callback."""
    finished, started_s = threading.Event(), time.monotonic()

    def report_periodically() -> None:
        while not finished.wait(PROGRESS_INTERVAL_S):
            report_progress(f"{task}, {time.monotonic() - started_s:.0f} s elapsed")

    report_progress(task)
    threading.Thread(target=report_periodically, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


@dataclass(frozen=True)
class EngineBuilder:
    """Builds every candidate engine in `output_directory`, and keeps the best of each model."""

    bundle: Bundle
    output_directory: Path
    report_progress: ProgressCallback
    tensorrt_major: int

    def _build_and_measure(self, candidate: EngineCandidate) -> None:
        """Uses a new server process, so that a crash fails only this candidate."""
        graph = self.bundle.get_graph(candidate.model)
        graph_file = graph.plugin_file if candidate.fused and graph.plugin_file else graph.file
        with closing(start_tensorrt_server(self.bundle)) as client:
            if candidate.fused:
                plugin_path = self.output_directory / PLUGIN_LIBRARY
                compile_plugin(plugin_path, client.device_info["architecture"])
                client.call("load_plugin", LOAD_TIMEOUT_S, path=str(plugin_path))
            client.call(
                "build_engine",
                BUILD_TIMEOUT_S,
                graph_path=str(self.bundle.directory.resolve() / graph_file),
                half=candidate.half,
                path=str(self.output_directory / candidate.file),
            )
            backend = TensorRtBackend(self.bundle, client, self.output_directory, [candidate])
            candidate.error = run_self_test(backend, (candidate.model,))
            candidate.step_ms = measure_step_ms(backend, candidate.model)

    def _evaluate_candidate(self, candidate: EngineCandidate) -> EngineCandidate:
        models = self.bundle.model_names
        position = f"model {models.index(candidate.model) + 1} of {len(models)}"
        task = f"building {candidate.model}, {candidate.kind} ({position})"
        with _report_elapsed_time(self.report_progress, task):
            try:
                self._build_and_measure(candidate)
            except UserError as error:
                candidate.problem = str(error)
        self.report_progress(str(candidate))
        return candidate

    def benchmark_candidates(self, model: ModelName) -> list[EngineCandidate]:
        """Returns the candidates for `model`, with the fastest correct one first."""
        results = []
        if self.tensorrt_major <= MAX_FP16_TENSORRT_MAJOR:
            results.append(self._evaluate_candidate(EngineCandidate(model=model)))
            if self.bundle.get_graph(model).plugin_file:
                results.append(self._evaluate_candidate(EngineCandidate(model=model, fused=True)))
        if all(result.problem for result in results):
            results.append(self._evaluate_candidate(EngineCandidate(model=model, half=False)))
        if all(result.problem for result in results):
            raise UserError(
                f"no engine works for {results[-1]}. If memory is low, stop other programs; "
                "otherwise report this with the output of `shiftwatch doctor`"
            )
        return sorted(results, key=lambda result: (bool(result.problem), result.step_ms or 0))

    def build_all_models(self) -> EngineManifest:
        rankings = [self.benchmark_candidates(model) for model in self.bundle.model_names]
        kept = [ranking[0] for ranking in rankings]
        kept_files = {candidate.file for candidate in kept}
        if any(candidate.fused for candidate in kept):
            kept_files.add(PLUGIN_LIBRARY)
        directory = self.output_directory
        for path in list(directory.iterdir()):
            if path.name not in kept_files:
                path.unlink()
        manifest = EngineManifest(
            kept=kept,
            rejected=[candidate for ranking in rankings for candidate in ranking[1:]],
            sha256={name: compute_sha256(directory / name) for name in sorted(kept_files)},
        )
        (directory / ENGINE_MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1), "utf-8")
        return manifest


@contextmanager
def _acquire_build_lock(cache_directory: Path, report_progress: ProgressCallback) -> Iterator[None]:
    """Concurrent builds would exhaust a Jetson Nano's memory, and distort each other's timings."""
    cache_directory.mkdir(exist_ok=True)
    with (cache_directory / "build.lock").open("a") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with _report_elapsed_time(report_progress, "waiting for another build to finish"):
                fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield


def _passes_self_test(bundle: Bundle, data_directory: Path) -> bool:
    with suppress(EngineNotBuiltError), closing(open_cached_engines(bundle, data_directory)):
        return True
    return False


def _evict_old_entries(newest_entry: Path) -> None:
    manifest_paths = newest_entry.parent.glob(f"*/{ENGINE_MANIFEST_FILE}")
    entries = [path.parent for path in manifest_paths if path.parent != newest_entry]
    entries.sort(key=lambda entry: entry.stat().st_mtime, reverse=True)
    for entry in entries[MAX_CACHE_ENTRIES - 1 :]:
        shutil.rmtree(entry)


def build_engines(
    bundle: Bundle, data_directory: Path, force: bool, report_progress: ProgressCallback
) -> EngineManifest:
    """Builds the engines, unless `force` is False and the cached ones pass the self-test."""
    try:
        with closing(start_tensorrt_server(bundle)) as client:
            device_info = client.device_info
    except UserError as error:
        raise UserError(f"{error}. `shiftwatch doctor` gives the remedy") from None
    engine_directory = get_engine_directory(data_directory, bundle, device_info)
    tensorrt_major = int(device_info["tensorrt"].split(".")[0])
    prepare_data_directory(data_directory)
    with _acquire_build_lock(engine_directory.parent, report_progress):
        manifest = None if force else read_engine_manifest(engine_directory)
        if manifest and _passes_self_test(bundle, data_directory):
            report_progress("the engines are up to date")
            return manifest
        staging_directory = engine_directory.with_name("draft")
        shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed build
        staging_directory.mkdir()
        try:
            builder = EngineBuilder(bundle, staging_directory, report_progress, tensorrt_major)
            manifest = builder.build_all_models()
            shutil.rmtree(engine_directory, ignore_errors=True)
            staging_directory.rename(engine_directory)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
        _evict_old_entries(engine_directory)
    return manifest
