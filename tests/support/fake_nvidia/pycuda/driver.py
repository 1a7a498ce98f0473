"""A fake GPU in host memory. Queued work runs at `synchronize`, and allocations are poisoned."""

import ctypes

import numpy as np
from scenario import get_setting, record_event

_context_stack = []
_streams = {}


def init(flags=0):
    record_event("init")
    if get_setting("no_gpu"):
        raise RuntimeError("cuInit failed: no CUDA-capable device is detected")


def get_version():
    return (10, 2, 0)


class Context:
    def push(self):
        _context_stack.append(self)


class Device:
    def __init__(self, device_index):
        pass

    def name(self):
        return get_setting("gpu", "Fake GPU")

    def compute_capability(self):
        return (5, 3)

    def retain_primary_context(self):
        return Context()


class Stream:
    def __init__(self):
        assert _context_stack, "no context"
        self.handle, self._queued = id(self), []
        _streams[self.handle] = self

    def synchronize(self):
        while self._queued:
            self._queued.pop(0)()


class DeviceAllocation:
    def __init__(self, size):
        self._bytes = np.full(size + 256, 0xFF, np.uint8)

    def __int__(self):
        return -(-self._bytes.ctypes.data // 256) * 256


def mem_alloc(size):
    record_event("alloc")
    return DeviceAllocation(size)


def pagelocked_empty(shape, dtype):
    record_event("alloc")
    return np.full(shape, np.nan, dtype)


def memset_d8_async(dest, data, size, stream):
    stream._queued.append(lambda: ctypes.memset(int(dest), data, size))


def memcpy_htod_async(dest, src, stream):
    stream._queued.append(lambda: ctypes.memmove(int(dest), src.ctypes.data, src.nbytes))


def memcpy_dtoh_async(dest, src, stream):
    stream._queued.append(lambda: ctypes.memmove(dest.ctypes.data, int(src), dest.nbytes))
