"""Checks against real TensorRT and CUDA libraries, which take gigabytes: `make test-nvidia`."""

import sys

import pytest

from shiftwatch_export.nvcc import SOURCE_DIRECTORY, compile_plugin
from support.gpu_tools import TOOLS_DIRECTORY, require_tensorrt_source, run_python, use_nvcc

TENSORRT_8_PYTHON = TOOLS_DIRECTORY / "tensorrt-8/bin/python"
RUNTIMES = {
    8: (TENSORRT_8_PYTHON, "tensorrt", "tensorrt-8/lib/*/*/tensorrt/libnvinfer.so.8", "sm_53"),
    10: (sys.executable, "tensorrt_lean_bindings", "tensorrt-10/*/libnvinfer_lean.so.10", "sm_87"),
}
ROUND_TRIP = """
import ctypes, importlib, sys
import numpy as np
trt = importlib.import_module(sys.argv[1])
registry = trt.get_plugin_registry()
assert registry.get_plugin_creator("ShiftExpand", "1", "") is None
ctypes.CDLL(sys.argv[2])
creator = registry.get_plugin_creator("ShiftExpand", "1", "")

def create_plugin(weights):
    values = [np.int32([12]), np.int32([8]), weights, bias]
    fields = [trt.PluginField(f.name, v, f.type) for f, v in zip(creator.field_names, values)]
    return creator.create_plugin("block", trt.PluginFieldCollection(fields))

weights, bias = np.arange(96, dtype=np.float32), np.ones(12, np.float32)
assert create_plugin(weights[:95]) is None
stored = bytes(create_plugin(weights).serialize())
assert stored == np.int32([12, 8]).tobytes() + weights.tobytes() + bias.tobytes()
loaded = creator.deserialize_plugin("block", stored)
assert (loaded.plugin_type, loaded.num_outputs) == ("ShiftExpand", 1)
assert bytes(loaded.serialize()) == stored
assert creator.deserialize_plugin("block", stored[:5]) is None
print(trt.__version__)
"""
NVRTC = """
import ctypes, sys
nvrtc, program = ctypes.CDLL("libnvrtc.so.10.2"), ctypes.c_void_p()
source, headers = open(sys.argv[1], "rb").read(), sys.argv[2].encode()
assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernel.cu", 0, None, None) == 0
for kind in (b"float", b"__half"):
    assert nvrtc.nvrtcAddNameExpression(program, b"shiftwatch::shift_expand<%s>" % kind) == 0
options = (ctypes.c_char_p * 3)(b"-arch=compute_60", b"-std=c++14", b"-I" + headers)
status, text = nvrtc.nvrtcCompileProgram(program, 3, options), ctypes.create_string_buffer(2**22)
(nvrtc.nvrtcGetProgramLog if status else nvrtc.nvrtcGetPTX)(program, text)
print(text.value.decode())
sys.exit(status)
"""


@pytest.mark.parametrize("major", RUNTIMES)
def test_plugin_registers_and_round_trips_serialization(major, tmp_path, monkeypatch):
    python, module, library, architecture = RUNTIMES[major]
    use_nvcc(monkeypatch)
    (tmp_path / "libnvinfer.so").symlink_to(next(TOOLS_DIRECTORY.glob(library)))
    flags = f"-std=c++14 -I{require_tensorrt_source(major)}/include -L{tmp_path}"
    monkeypatch.setenv("NVCC_APPEND_FLAGS", flags)
    compile_plugin(tmp_path / "plugin.so", architecture)
    path = [TOOLS_DIRECTORY / "tensorrt-10"]
    version = run_python(python, ROUND_TRIP, module, tmp_path / "plugin.so", path=path)
    assert version.startswith(f"{major}.")


def test_server_imports_tensorrt_8_under_python_3_6():
    code = "import sys, tensorrt_server.versions as v\n"
    code += "print(sys.version[:3], v.VERSION, v._USES_BINDINGS)"
    assert run_python(TENSORRT_8_PYTHON, code) == "3.6 8.4.1.5 True\n"


def test_cuda_10_2_compiles_the_kernel(monkeypatch):
    """For sm_60, the nearest with half2: on x86, this compiler has no Tegra targets."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(TOOLS_DIRECTORY / "cuda-10.2/lib"))
    headers = TOOLS_DIRECTORY / "cupy/cupy/_core/include/cupy/_cuda/cuda-10.2"
    assembly = run_python(sys.executable, NVRTC, SOURCE_DIRECTORY / "shift_expand.cuh", headers)
    for expected in ("release 10.2", ".target sm_60", "fma.rn.f16x2", "fma.rn.f32"):
        assert expected in assembly
