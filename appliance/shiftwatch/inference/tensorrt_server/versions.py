"""All calls into TensorRT, for the APIs of 8.2, 10.x and 11.x."""

from typing import Any, Callable, Dict, List

import tensorrt as trt  # type: ignore[import-not-found]

VERSION = str(trt.__version__)
_USES_BINDINGS = VERSION.startswith("8.")
# The Jetson Nano's GPU shares 2 or 4 GB with the CPU.
_WORKSPACE_BYTES = 256 << 20
_LOGGER = trt.Logger(trt.Logger.ERROR)


class TensorRtError(Exception):
    """A TensorRT call failed. Its logger has printed the cause."""


def _check_result(result: Any, action: str) -> Any:
    if result is None or result is False:
        raise TensorRtError(f"TensorRT could not {action}")
    return result


def build_engine(graph_path: str, half: bool) -> Any:
    """The serialized engine. Its inputs and outputs stay float32.

    `half` must be False from TensorRT 11, which has no FP16 builder flag.
    """
    builder = trt.Builder(_LOGGER)
    flags = 1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH) if _USES_BINDINGS else 0
    network = builder.create_network(flags)
    parser = trt.OnnxParser(network, _LOGGER)
    if not parser.parse_from_file(graph_path):  # by path, to locate the external weights
        causes = [str(parser.get_error(index)) for index in range(parser.num_errors)]
        raise TensorRtError("TensorRT could not read the graph: " + "; ".join(causes))
    config = builder.create_builder_config()
    if _USES_BINDINGS:
        config.max_workspace_size = _WORKSPACE_BYTES
    else:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    if half:
        config.set_flag(trt.BuilderFlag.FP16)
    return _check_result(builder.build_serialized_network(network, config), "build the engine")


class Engine:
    def __init__(self, serialized: bytes) -> None:
        self._runtime = trt.Runtime(_LOGGER)
        self._engine = _check_result(
            self._runtime.deserialize_cuda_engine(serialized), "load the engine"
        )
        self._context = _check_result(self._engine.create_execution_context(), "start the engine")

    def bind_addresses(self, addresses: Dict[str, int], stream: int) -> Callable[[], None]:
        """Returns a function that enqueues one step on the tensors at `addresses`."""
        context = self._context
        bindings: List[int] = []
        if _USES_BINDINGS:
            names = map(self._engine.get_binding_name, range(self._engine.num_bindings))
            bindings = [addresses[name] for name in names]

        def execute_with_bindings() -> None:
            _check_result(context.execute_async_v2(bindings, stream), "run the engine")

        def execute_with_tensor_names() -> None:
            for name, address in addresses.items():
                _check_result(context.set_tensor_address(name, address), f"bind {name}")
            _check_result(context.execute_async_v3(stream), "run the engine")

        return execute_with_bindings if _USES_BINDINGS else execute_with_tensor_names
