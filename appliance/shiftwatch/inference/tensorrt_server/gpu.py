"""The server's request handlers, and the GPU memory that they manage."""

import ctypes
import math
import mmap
import platform
from pathlib import Path
from typing import Any, Dict, List

import numpy as np
import pycuda.driver as cuda  # type: ignore[import-not-found]

from .versions import VERSION, Engine, build_engine

_ALIGNMENT_BYTES = 512  # TensorRT requires 256


class _Network:
    """One engine and the buffers that all of its streams share."""

    def __init__(
        self, engine: Engine, frame_size: int, output_size: int, state_sizes: List[int]
    ) -> None:
        self.engine = engine
        self.host_frame = cuda.pagelocked_empty(frame_size, np.float32)
        self.host_output = cuda.pagelocked_empty(output_size, np.float32)
        self.frame = cuda.mem_alloc(self.host_frame.nbytes)
        self.output = cuda.mem_alloc(self.host_output.nbytes)
        self.state_offsets: List[int] = []
        self.state_bytes = 0 if state_sizes else _ALIGNMENT_BYTES  # CUDA rejects a size of 0
        for size in state_sizes:
            self.state_offsets.append(self.state_bytes)
            self.state_bytes += math.ceil(4 * size / _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES


class _StreamSlot:
    """One stream's double-buffered state. The two buffers alternate as input and output."""

    def __init__(self, network: _Network, cuda_stream: Any) -> None:
        self.network, self.is_open = network, False
        self.memory = cuda.mem_alloc(2 * network.state_bytes)
        base_addresses = [int(self.memory), int(self.memory) + network.state_bytes]
        self.step_functions = []
        for input_base, output_base in (base_addresses, base_addresses[::-1]):
            addresses = {"frame": int(network.frame), "output": int(network.output)}
            for index, offset in enumerate(network.state_offsets):
                addresses[f"state{index}"] = input_base + offset
                addresses[f"next{index}"] = output_base + offset
            self.step_functions.append(network.engine.bind_addresses(addresses, cuda_stream.handle))


class GpuService:
    def __init__(self, shared_memory: mmap.mmap) -> None:
        # Must precede any TensorRT call: without a GPU this raises, but TensorRT segfaults.
        cuda.init()
        self._device = cuda.Device(0)
        self._context = self._device.retain_primary_context()  # shared with TensorRT
        self._context.push()
        self._cuda_stream = cuda.Stream()
        self._shared_memory = np.frombuffer(shared_memory, np.float32)
        self._networks: Dict[str, _Network] = {}
        self._slots: List[_StreamSlot] = []

    def get_device_info(self) -> Dict[str, str]:
        return {
            "gpu": self._device.name(),
            "architecture": "sm_{}{}".format(*self._device.compute_capability()),
            "cuda": ".".join(map(str, cuda.get_version()[:2])),
            "tensorrt": VERSION,
            "python": platform.python_version(),
        }

    def load_plugin(self, path: str) -> None:
        ctypes.CDLL(path)  # a static initializer registers the plugin

    def build_engine(self, graph_path: str, half: bool, path: str) -> None:
        Path(path).write_bytes(build_engine(graph_path, half))

    def load_engine(
        self, model: str, path: str, frame_size: int, output_size: int, state_sizes: List[int]
    ) -> None:
        """Sizes are counts of float32 elements."""
        engine = Engine(Path(path).read_bytes())
        self._networks[model] = _Network(engine, frame_size, output_size, state_sizes)

    def open_stream(self, model: str) -> int:
        """Returns the ID of a stream with zero states. Reuses a closed stream's memory."""
        network = self._networks[model]
        free_slots = [slot for slot in self._slots if slot.network is network and not slot.is_open]
        if not free_slots:
            free_slots.append(_StreamSlot(network, self._cuda_stream))
            self._slots += free_slots
        slot = free_slots[0]
        slot.is_open = True
        cuda.memset_d8_async(slot.memory, 0, 2 * network.state_bytes, self._cuda_stream)
        return self._slots.index(slot)

    def step_stream(self, stream_id: int) -> None:
        slot = self._slots[stream_id]
        network = slot.network
        network.host_frame[:] = self._shared_memory[: network.host_frame.size]
        cuda.memcpy_htod_async(network.frame, network.host_frame, self._cuda_stream)
        slot.step_functions[0]()
        slot.step_functions.reverse()
        cuda.memcpy_dtoh_async(network.host_output, network.output, self._cuda_stream)
        self._cuda_stream.synchronize()
        self._shared_memory[: network.host_output.size] = network.host_output

    def close_stream(self, stream_id: int) -> None:
        self._slots[stream_id].is_open = False
