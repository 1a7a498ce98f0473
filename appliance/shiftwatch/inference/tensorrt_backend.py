"""Runs a bundle's engines in the TensorRT server."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from shiftwatch.core.arrays import Float32Array
from shiftwatch.core.errors import UserError
from shiftwatch.inference.backend import run_self_test
from shiftwatch.inference.bundle import Bundle, ModelName, Shape
from shiftwatch.inference.engine_cache import (
    PLUGIN_LIBRARY,
    EngineCandidate,
    get_engine_directory,
    read_engine_manifest,
)
from shiftwatch.inference.tensorrt_client import LOAD_TIMEOUT_S, TensorRtClient, TensorRtServerError


class EngineNotBuiltError(UserError):
    """TensorRT starts, but its engines are missing or fail the self-test."""


class _TensorRtStream:
    def __init__(self, client: TensorRtClient, model: ModelName, output_shape: Shape) -> None:
        self._client, self._output_shape = client, output_shape
        self._stream_id: int | None = client.call("open_stream", model=model)

    def step(self, frame: Float32Array) -> Float32Array:
        assert self._stream_id is not None, "the stream is closed"
        return self._client.step_stream(self._stream_id, frame, self._output_shape)

    def close(self) -> None:
        # Idempotent, because the server may reassign the ID to another camera.
        stream_id, self._stream_id = self._stream_id, None
        if stream_id is not None:
            with suppress(TensorRtServerError):
                self._client.call("close_stream", stream_id=stream_id)


class TensorRtBackend:
    """Owns `client`. Any method except `close` may raise TensorRtServerError."""

    def __init__(
        self,
        bundle: Bundle,
        client: TensorRtClient,
        engine_directory: Path,
        engines: Sequence[EngineCandidate],
    ) -> None:
        self.bundle, self.client = bundle, client
        kinds = ", ".join(f"{engine.model} {engine.kind}" for engine in engines)
        self.description = (
            f"TensorRT {client.device_info['tensorrt']} on {client.device_info['gpu']} ({kinds})"
        )
        for engine in engines:
            if engine.fused:
                client.call(
                    "load_plugin", LOAD_TIMEOUT_S, path=str(engine_directory / PLUGIN_LIBRARY)
                )
            graph = bundle.get_graph(engine.model)
            client.call(
                "load_engine",
                LOAD_TIMEOUT_S,
                model=engine.model,
                path=str(engine_directory / engine.file),
                frame_size=math.prod(graph.frame),
                output_size=math.prod(graph.output),
                state_sizes=[math.prod(shape) for shape in graph.states],
            )
            # Warm-up: an engine's first step loads its kernels, and may exceed STEP_TIMEOUT_S.
            stream_id = client.call("open_stream", model=engine.model)
            client.call("step_stream", LOAD_TIMEOUT_S, stream_id=stream_id)
            client.call("close_stream", stream_id=stream_id)

    def open_stream(self, model: ModelName) -> _TensorRtStream:
        return _TensorRtStream(self.client, model, self.bundle.get_graph(model).output[1:])

    def close(self) -> None:
        self.client.close()


def start_tensorrt_server(bundle: Bundle) -> TensorRtClient:
    try:
        return TensorRtClient(bundle)
    except (TensorRtServerError, OSError) as error:
        raise UserError(f"TensorRT does not start: {error}") from None


def open_cached_engines(bundle: Bundle, data_directory: Path) -> TensorRtBackend:
    """Loads and self-tests the cached engines for this bundle and GPU."""
    with ExitStack() as stack:
        client = start_tensorrt_server(bundle)
        stack.callback(client.close)
        engine_directory = get_engine_directory(data_directory, bundle, client.device_info)
        if not (manifest := read_engine_manifest(engine_directory)):
            raise EngineNotBuiltError("TensorRT has no engines for these models yet")
        try:
            backend = TensorRtBackend(bundle, client, engine_directory, manifest.kept)
            run_self_test(backend)
        except UserError as error:
            raise EngineNotBuiltError(f"TensorRT's engines do not work: {error}") from None
        stack.pop_all()
        return backend
