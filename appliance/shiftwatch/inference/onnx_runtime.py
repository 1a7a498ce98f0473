"""Runs a bundle with ONNX Runtime, on the CPU or on CUDA."""

import sys
from contextlib import redirect_stdout

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import EPFail, Fail, RuntimeException

from shiftwatch.core.arrays import Float32Array
from shiftwatch.core.errors import UserError
from shiftwatch.core.memory import release_free_memory
from shiftwatch.inference.backend import run_self_test
from shiftwatch.inference.bundle import WEIGHTS, Bundle, Graph, ModelName, Shape

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def _allocate_zeros(shape: Shape, device: str) -> onnxruntime.OrtValue:
    return onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32), device)


class _OnnxRuntimeStream:
    """Double-buffers the states: two bindings alternate, with inputs and outputs swapped."""

    def __init__(self, session: onnxruntime.InferenceSession, graph: Graph, device: str) -> None:
        self._session = session
        self._frame, self._output = (
            _allocate_zeros(graph.frame, device),
            _allocate_zeros(graph.output, "cpu"),
        )
        self._states = [
            [_allocate_zeros(shape, device) for shape in graph.states] for _ in range(2)
        ]
        self._bindings = [
            self._create_binding(*self._states),
            self._create_binding(*reversed(self._states)),
        ]

    def _create_binding(
        self, states: list[onnxruntime.OrtValue], next_states: list[onnxruntime.OrtValue]
    ) -> onnxruntime.IOBinding:
        binding = self._session.io_binding()
        binding.bind_ortvalue_input("frame", self._frame)
        binding.bind_ortvalue_output("output", self._output)
        for index, (state, next_state) in enumerate(zip(states, next_states, strict=True)):
            binding.bind_ortvalue_input(f"state{index}", state)
            binding.bind_ortvalue_output(f"next{index}", next_state)
        return binding

    def step(self, frame: Float32Array) -> Float32Array:
        self._frame.update_inplace(np.ascontiguousarray(frame[None], np.float32))
        self._session.run_with_iobinding(self._bindings[0])
        self._bindings.reverse()
        return np.array(self._output.numpy()[0])

    def close(self) -> None:
        self._bindings.clear()


class OnnxRuntimeBackend:
    def __init__(self, bundle: Bundle, provider: str = CPU) -> None:
        self.bundle = bundle
        self.description = f"ONNX Runtime on {'CUDA' if provider == CUDA else 'the CPU'}"
        self._device = "cuda" if provider == CUDA else "cpu"
        options = onnxruntime.SessionOptions()
        # Parallelism is per camera. An intra-op thread pool would only add spin-waiting.
        options.intra_op_num_threads = 1
        # By default the runtime maps the file, and gets SIGBUS when the bundle is overwritten.
        weights = np.fromfile(bundle.directory / WEIGHTS, np.uint8)
        options.add_external_initializers_from_files_in_memory([WEIGHTS], [weights], [weights.size])
        self._sessions = {
            model: onnxruntime.InferenceSession(
                bundle.directory / bundle.get_graph(model).file,
                options,
                [provider],
                enable_fallback=0,  # a fallback would print to stdout and switch to the CPU
            )
            for model in bundle.model_names
        }
        del options, weights
        release_free_memory()
        if any(provider not in session.get_providers() for session in self._sessions.values()):
            raise UserError("its CUDA and cuDNN libraries did not load")

    def open_stream(self, model: ModelName) -> _OnnxRuntimeStream:
        return _OnnxRuntimeStream(self._sessions[model], self.bundle.get_graph(model), self._device)

    def close(self) -> None:
        self._sessions.clear()


def open_cuda(bundle: Bundle) -> OnnxRuntimeBackend:
    if CUDA not in onnxruntime.get_available_providers():
        raise UserError("CUDA needs onnxruntime-gpu in place of onnxruntime")
    try:
        with redirect_stdout(sys.stderr):
            onnxruntime.preload_dlls()  # the CUDA libraries that pip installed
        backend = OnnxRuntimeBackend(bundle, CUDA)
        run_self_test(backend)
    except (UserError, RuntimeError, Fail, EPFail, RuntimeException) as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"ONNX Runtime cannot use CUDA: {cause}") from None
    return backend
