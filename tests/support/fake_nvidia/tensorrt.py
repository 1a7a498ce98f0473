"""A fake TensorRT 8.2, 10.3 or 11, with only that version's API.

An engine is the path of a graph, which ONNX Runtime runs on the bound addresses. The fused graph
runs as the plain one. tests/export/test_plugin.py compares the API with TensorRT's source.
"""

import ctypes
import enum
import json
import time
from pathlib import Path

import numpy as np
import onnxruntime
from pycuda.driver import _streams
from scenario import get_setting, record_event, simulate_crash

__version__ = get_setting("version", "8.2.1.9")
_IS_VERSION_8 = __version__.startswith("8.")

BuilderFlag = enum.IntEnum("BuilderFlag", "TF32" if __version__.startswith("11.") else "FP16")
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", {"EXPLICIT_BATCH": 0})
if not _IS_VERSION_8:
    MemoryPoolType = enum.IntEnum("MemoryPoolType", "WORKSPACE")


def _require_plugin(plan):
    if "fused" in plan["kind"]:
        assert "/plugin.so" in Path("/proc/self/maps").read_text(), "the plugin is not loaded"


class Logger:
    ERROR = 1

    def __init__(self, min_severity):
        pass


class IBuilderConfig:
    __slots__ = ("_half", "max_workspace_size") if _IS_VERSION_8 else ("_half",)

    def set_flag(self, flag):
        self._half = flag is BuilderFlag.FP16

    if not _IS_VERSION_8:

        def set_memory_pool_limit(self, pool, pool_size):
            assert pool is MemoryPoolType.WORKSPACE


class Builder:
    def __init__(self, logger):
        pass

    def create_network(self, flags):
        assert flags == 1 or not _IS_VERSION_8, "8.2's parser needs an explicit batch"
        return {}

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        kind = network["kind"] + (" FP16" if getattr(config, "_half", False) else " FP32")
        record_event(f"build {kind}")
        while get_setting("block_build"):
            time.sleep(0.02)
        if kind in get_setting("crash_build", []):
            simulate_crash()
        if kind in get_setting("fail_build", []):
            print("[TRT] [E] out of memory", flush=True)
            return None
        return json.dumps(dict(network, kind=kind)).encode()


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse_from_file(self, model):
        fused = b"ShiftExpand" in Path(model).read_bytes()
        graph = model.replace("_plugin.onnx", ".onnx")
        self._network.update(graph=graph, kind=Path(graph).stem + (" fused" if fused else " plain"))
        _require_plugin(self._network)
        return True


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, serialized_engine):
        plan = json.loads(serialized_engine)
        _require_plugin(plan)
        return ICudaEngine(plan)


class ICudaEngine:
    def __init__(self, plan):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._kind = plan["kind"]
        self._session = onnxruntime.InferenceSession(plan["graph"], options)
        tensors = self._session.get_inputs() + self._session.get_outputs()
        self._shapes = {tensor.name: tensor.shape for tensor in tensors}
        self._names = sorted(self._shapes)  # TensorRT guarantees no order

    def create_execution_context(self):
        return IExecutionContext(self)

    if _IS_VERSION_8:

        @property
        def num_bindings(self):
            return len(self._names)

        def get_binding_name(self, index):
            return self._names[index]


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._addresses = engine, {}

    def _enqueue_inference(self, addresses, stream_handle):
        assert all(address % 256 == 0 for address in addresses.values())
        _streams[stream_handle]._queued.append(lambda: self._run_inference(addresses))
        return True

    def _run_inference(self, addresses):
        session, kind = self._engine._session, self._engine._kind
        tensors = {
            name: np.ctypeslib.as_array(
                ctypes.cast(addresses[name], ctypes.POINTER(ctypes.c_float)), tuple(shape)
            )
            for name, shape in self._engine._shapes.items()
        }
        results = session.run(
            None, {tensor.name: tensors[tensor.name] for tensor in session.get_inputs()}
        )
        for tensor, result in zip(session.get_outputs(), results):
            tensors[tensor.name][...] = result
        tensors["output"] *= get_setting("gain", {}).get(kind, 1)
        time.sleep(get_setting("delay_s", {}).get(kind, 0))

    if _IS_VERSION_8:

        def execute_async_v2(self, bindings, stream_handle):
            return self._enqueue_inference(dict(zip(self._engine._names, bindings)), stream_handle)

    else:

        def set_tensor_address(self, name, memory):
            self._addresses[name] = memory
            return name in self._engine._shapes

        def execute_async_v3(self, stream_handle):
            return self._enqueue_inference(dict(self._addresses), stream_handle)
