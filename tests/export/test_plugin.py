"""Tests of the plugin and its graph that need no GPU."""

import ast
import ctypes
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
import torch

from shiftwatch.inference.bundle import (
    MODEL_NAMES,
    WEIGHTS,
    Bundle,
    generate_golden_inputs,
    load_bundle,
)
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend
from shiftwatch_export.kernel import TOLERANCES, BlockOperands
from shiftwatch_export.limits import PLUGIN, PLUGIN_ATTRIBUTES
from shiftwatch_export.nvcc import SOURCE_DIRECTORY
from support.gpu_tools import compile_for_cpu, require_tensorrt_source, require_tool, run_python

SUPPORT_DIRECTORY = Path(__file__).parents[1] / "support"
REFERENCE_FUNCTION = """<domain: "shiftwatch", opset_import: ["": 13]>
ShiftExpand <weights, bias> (following, current, previous) => (output) {
    weights = Constant<value: tensor = @weights>()
    bias = Constant<value: tensor = @bias>()
    zero = Constant<value = int64[1] {0}>()
    one = Constant<value = int64[1] {1}>()
    end = Constant<value = int64[1] {100000}>()
    low = Constant<value = float {0}>()
    high = Constant<value = float {6}>()
    shape = Shape(previous)
    fold = Gather(shape, one)
    folds = Add(fold, fold)
    early = Slice(following, zero, fold, one)
    rest = Slice(current, folds, end, one)
    shifted = Concat<axis = 1>(early, previous, rest)
    expanded = Conv(shifted, weights, bias)
    output = Clip(expanded, low, high)
}"""


@pytest.fixture(scope="module")
def fused_graph():
    bundle = load_bundle()
    return onnx.load(bundle.directory / bundle.manifest.tar.plugin_file)


def test_every_shift_is_fused_with_valid_attributes(fused_graph):
    nodes = [node for node in fused_graph.graph.node if node.op_type == PLUGIN]
    assert len(nodes) == load_bundle().manifest.tar.delay_frames == 10
    for node in nodes:
        attributes = {
            field.name: onnx.helper.get_attribute_value(field) for field in node.attribute
        }
        assert attributes["weights"].dims == [
            attributes["out_channels"],
            attributes["in_channels"],
            1,
            1,
        ]
    source = (SOURCE_DIRECTORY / "plugin.cu").read_text()
    assert f'NAME[] = "{PLUGIN}", VERSION[] = "{attributes["plugin_version"].decode()}"' in source
    fields = {name for name in PLUGIN_ATTRIBUTES if not name.startswith("plugin_")}
    assert set(re.findall(r'\{"(\w+)", nullptr', source)) == fields


def test_plugin_graph_matches_plain_graph(fused_graph, backend, tmp_path):
    runnable = onnx.ModelProto()
    runnable.CopyFrom(fused_graph)
    runnable.ir_version = 8  # the first with functions
    runnable.functions.append(onnx.parser.parse_function(REFERENCE_FUNCTION))
    manifest = backend.bundle.manifest
    onnx.save(runnable, tmp_path / manifest.tar.file)
    for name in (manifest.predictor.file, manifest.objects.file, WEIGHTS):
        (tmp_path / name).symlink_to(backend.bundle.directory / name)
    plain, plugin = (
        backend.open_stream("tar"),
        OnnxRuntimeBackend(Bundle(tmp_path, manifest)).open_stream("tar"),
    )
    for frame in generate_golden_inputs(manifest.tar.frame):
        np.testing.assert_allclose(plugin.step(frame[0]), plain.step(frame[0]), atol=1e-3)


def build_with_tensorrt_rtx(graph):
    """Runs the server's build code in TensorRT for RTX, which can build without a GPU."""
    code = """
import sys, tensorrt_rtx_bindings
sys.modules["tensorrt"] = tensorrt_rtx_bindings
from tensorrt_server.versions import build_engine
print(build_engine(sys.argv[1], half=False).nbytes)
"""
    return int(run_python(sys.executable, code, graph, path=[require_tool("tensorrt-rtx")]))


@pytest.mark.slow
@pytest.mark.parametrize("model", MODEL_NAMES)
def test_tensorrt_builds_the_plain_graph(model):
    bundle = load_bundle()
    assert build_with_tensorrt_rtx(bundle.directory / bundle.get_graph(model).file) > 100_000


@pytest.mark.slow
def test_parser_error_is_reported(tmp_path):
    graph = shutil.copy(load_bundle().directory / "predictor.onnx", tmp_path)  # without its weights
    with pytest.raises(AssertionError, match=r"could not read the graph: .*initializer"):
        build_with_tensorrt_rtx(graph)


@pytest.mark.slow
@pytest.mark.parametrize("major", [8, 10])
def test_deserialized_and_cloned_plugin_matches_pytorch(major, tmp_path):
    flags = "-Wno-deprecated-declarations", "-isystem", require_tensorrt_source(major) / "include"
    driver = ctypes.CDLL(
        compile_for_cpu(SUPPORT_DIRECTORY / "plugin_driver.cpp", tmp_path / "d.so", *flags)
    )
    for dtype, tolerance in TOLERANCES.items():
        operands = BlockOperands.generate_random((2, 24, 5, 7), 3, 144).to("cpu", dtype)
        output = torch.full((2, 144, 5, 7), torch.nan, dtype=dtype)
        weights, bias = operands.weights.float(), operands.bias.float()
        arguments = operands.build_arguments(weights, bias, output)
        assert driver.run_plugin(dtype == torch.float16, ctypes.byref(arguments)) == 0
        assert operands.compute_max_error(output) <= tolerance


def list_fake_methods(body, is_version_8):
    """Yields (name, parameters) of the fake TensorRT's public methods for one version."""
    for node in body:
        if isinstance(node, ast.If):
            condition = (ast.unparse(node.test) == "_IS_VERSION_8") == is_version_8
            yield from list_fake_methods(node.body if condition else node.orelse, is_version_8)
        elif isinstance(node, ast.ClassDef):
            yield from list_fake_methods(node.body, is_version_8)
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            yield node.name, [argument.arg for argument in node.args.args[1:]]


@pytest.mark.parametrize("major", [8, 10])
def test_fake_api_matches_tensorrt_source(major):
    bindings = (require_tensorrt_source(major) / "python/src").rglob("py*.cpp")
    definitions = "".join(path.read_text() for path in bindings).split(".def")
    calls = dict(
        list_fake_methods(
            ast.parse((SUPPORT_DIRECTORY / "fake_nvidia/tensorrt.py").read_text()).body, major == 8
        )
    )
    assert ("execute_async_v2" in calls) != ("execute_async_v3" in calls)
    for name, parameters in calls.items():
        real_signatures = [
            re.findall(r'"(\w+)"_a', definition)[: len(parameters)]
            for definition in definitions
            if re.match(rf'\w*\(\s*"{name}"', definition)
        ]
        assert parameters in real_signatures, name
