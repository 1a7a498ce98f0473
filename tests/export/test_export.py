"""Tests the exporter on seeded networks, and the default bundle."""

import json
import shutil

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from shiftwatch.core.errors import UserError
from shiftwatch.features.model_inputs import TAR_SIZE, WINDOW_FRAMES
from shiftwatch.inference.bundle import (
    DEFAULT_BUNDLE,
    MANIFEST,
    MODEL_NAMES,
    generate_golden_inputs,
    load_bundle,
)
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend
from shiftwatch_export import bundling
from shiftwatch_export.bundling import export_bundle
from shiftwatch_export.graphs import trace_step
from shiftwatch_export.limits import find_violations
from shiftwatch_export.steps import PredictorStep, Step
from shiftwatch_models.checkpoints import SHIPPED_DIRECTORY, Checkpoint, load_object_classifier
from shiftwatch_models.networks.predictor import Predictor, compute_forecast_error
from shiftwatch_models.networks.tar import Tar
from support.command import run_expecting_error, run_shiftwatch


@pytest.fixture(autouse=True)
def _disable_gradients():
    with torch.no_grad():
        yield


TAR_SHAPE = (1, 3, TAR_SIZE, TAR_SIZE)


def generate_clip(shape):
    return torch.from_numpy(np.concatenate(list(generate_golden_inputs(shape))))


@pytest.fixture(scope="module")
def checkpoints():
    torch.manual_seed(0)
    tar = Tar(["normal", "fight", "fall"])
    for layer in tar.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():  # calibrate batch norm, or an untrained network's activations vanish
        tar.extract_features(generate_clip(TAR_SHAPE)[None, :6])
    return Checkpoint(tar.eval(), "nothing"), Checkpoint(Predictor().eval(), "nothing")


@pytest.fixture(scope="module")
def exported_backend(checkpoints, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("export") / "bundle"
    export_bundle(*checkpoints, output_directory)
    return OnnxRuntimeBackend(load_bundle(output_directory))


def run_stream(backend, model, frames):
    return np.stack(list(map(backend.open_stream(model).step, frames.numpy())))


@pytest.mark.parametrize(
    ("hidden_channels", "first_options", "expected_count"),
    [(8, {}, 1), (2, {}, 2), (8, {"stride": 2}, 2), (8, {"padding": 1}, 2), (8, {"groups": 2}, 2)],
)
def test_only_pointwise_convolutions_are_merged_and_only_if_cheaper(
    hidden_channels, first_options, expected_count
):
    class Pair(Step):
        frame_shape = (1, 8, 5, 5)

        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(
                torch.nn.Conv2d(8, hidden_channels, 1, **first_options),
                torch.nn.Conv2d(hidden_channels, 12, 1),
            )

        def create_initial_states(self):
            return []

        def forward(self, frame):
            return (self.layers(frame),)

    torch.manual_seed(0)
    pair, frame = Pair(), torch.randn(Pair.frame_shape)
    model = trace_step(pair)
    assert len(model.graph.node) == expected_count
    [output] = ReferenceEvaluator(model).run(None, {"frame": frame.numpy()})
    np.testing.assert_allclose(output, pair(frame)[0], atol=1e-5)


@pytest.mark.slow
def test_streamed_tar_matches_the_offline_network(checkpoints, exported_backend):
    network, frames = checkpoints[0].network, generate_clip(TAR_SHAPE)
    delay = exported_backend.bundle.manifest.tar.delay_frames
    streamed, features = (
        run_stream(exported_backend, "tar", frames),
        network.extract_features(frames[None]),
    )
    # Only windows with `delay` frames on both sides, because the two pad differently.
    ends = range(delay + WINDOW_FRAMES, len(frames) - delay + 1)
    expected = torch.cat(
        [network.classify_features(features[:, end - WINDOW_FRAMES : end]) for end in ends]
    ).numpy()
    output_indices = np.array(ends) - 1 + delay
    error = np.abs(streamed[output_indices] - expected).max()
    assert error < 1e-3 * np.abs(expected).max()
    assert np.abs(streamed[output_indices - 1] - expected).max() > 20 * error


@pytest.mark.slow
def test_streamed_predictor_matches_pytorch(checkpoints, exported_backend):
    network, frames = checkpoints[1].network, generate_clip(PredictorStep.frame_shape)
    state, expected = network.create_initial_states(frames[:1]), []
    for flow, next_flow in zip(frames[:-1, None], frames[1:, None], strict=True):
        state = network.update_states(flow, state)
        expected.append(
            compute_forecast_error(next(network.generate_forecasts(flow, state)), next_flow)[0]
        )
    np.testing.assert_allclose(
        run_stream(exported_backend, "predictor", frames)[1:], expected, atol=1e-4
    )


@pytest.mark.slow
def test_bundle_with_incorrect_outputs_is_not_written(checkpoints, tmp_path, monkeypatch):
    def trace_with_wrong_operator(step, trace_step=bundling.trace_step):
        graph = trace_step(step)
        for node in graph.graph.node:
            node.op_type = node.op_type.replace("Tanh", "Sigmoid")
        return graph

    monkeypatch.setattr(bundling, "trace_step", trace_with_wrong_operator)
    output_directory = shutil.copytree(DEFAULT_BUNDLE, tmp_path / "bundle")
    with pytest.raises(UserError, match="predictor differs from PyTorch's"):
        export_bundle(*checkpoints, output_directory)
    assert load_bundle(output_directory).digest == load_bundle().digest
    assert list(tmp_path.iterdir()) == [output_directory]


@pytest.mark.slow
def test_unsupported_network_is_not_written(checkpoints, tmp_path):
    predictor = Predictor().eval()
    predictor.embed[1] = torch.nn.GELU()
    with pytest.raises(UserError, match=r"TensorRT 8\.2 could not read predictor\.onnx"):
        export_bundle(checkpoints[0], Checkpoint(predictor, "nothing"), tmp_path / "bundle")
    assert not list(tmp_path.iterdir())


def test_directory_with_other_files_is_not_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="contains files that are not"):
        export_bundle(None, None, tmp_path)


@pytest.mark.parametrize(
    ("opset", "tensor_type", "body", "expected_message"),
    [
        (18, "float[1,4]", "ReduceMean(x)", "opset 18 is newer than 13"),
        (13, "uint8[1,4]", "Identity(x)", "x is not float32"),
        (13, "float[N,4]", "Relu(x)", "x has no fixed shape"),
        (13, "float[1,4]", "HardSwish(x)", "HardSwish is not known to work"),
        (13, "float[1,1,4,4]", "Conv(x, x)", "are not initializers"),
        (13, "float[1,4]", "Slice(x, x, x, x)", "are not constant"),
        (13, "float[1,4]", "shiftwatch.ShiftExpand(x, x, x)", "are not the plugin's"),
    ],
)
def test_tensorrt_8_2_violations_are_detected(opset, tensor_type, body, expected_message):
    header = f'<ir_version: 7, opset_import: ["": {opset}]>'
    graph = f"g ({tensor_type} x) => (float[1] y) {{y = {body}}}"
    (problem,) = find_violations(onnx.parser.parse_model(header + graph))
    assert expected_message in problem


def edit_manifest(change):
    def corrupt_bundle(directory):
        manifest = json.loads((directory / MANIFEST).read_text())
        change(manifest)
        (directory / MANIFEST).write_text(json.dumps(manifest))

    return corrupt_bundle


@pytest.mark.parametrize(
    ("corrupt_bundle", "message"),
    [
        (lambda directory: (directory / MANIFEST).unlink(), "is not a model bundle"),
        (lambda directory: (directory / MANIFEST).write_text("{"), "is damaged: manifest.json"),
        (lambda directory: (directory / MANIFEST).write_bytes(b"\xff\xfe{"), "not UTF-8"),
        (
            lambda directory: (directory / "weights.bin").write_bytes(b"0"),
            "weights.bin does not match",
        ),
        (lambda directory: (directory / "tar_plugin.onnx").unlink(), "tar_plugin.onnx is missing"),
        (lambda directory: (directory / "objects.onnx").unlink(), "objects.onnx is missing"),
        (edit_manifest(lambda manifest: manifest.update(format_version=2)), "has format 2"),
        (
            edit_manifest(lambda manifest: manifest["tar"].update(plugin_file="../x")),
            "tar plugin_file",
        ),
        (
            edit_manifest(lambda manifest: manifest["sha256"].pop("tar_plugin.onnx")),
            "does not match",
        ),
    ],
)
def test_corrupt_bundle_error_names_the_cause(tmp_path, corrupt_bundle, message):
    corrupt_bundle(shutil.copytree(DEFAULT_BUNDLE, tmp_path / "bundle"))
    with pytest.raises(UserError, match=message):
        load_bundle(tmp_path / "bundle")


def test_corrupt_bundle_is_a_user_error(tmp_path):
    (shutil.copytree(DEFAULT_BUNDLE, tmp_path / "bundle") / "tar.onnx").write_bytes(b"")
    assert "tar.onnx does not match its checksum" in run_expecting_error(
        "build", "--models", tmp_path / "bundle"
    )


@pytest.mark.slow
def test_default_bundle_matches_shipped_checkpoints(backend, tmp_path):
    run_shiftwatch("export", "--out", tmp_path / "bundle")
    fresh, shipped = load_bundle(tmp_path / "bundle"), backend.bundle
    # Not by checksum: another CPU or PyTorch rounds differently.
    descriptions = (bundle.manifest.model_dump(exclude={"sha256"}) for bundle in (fresh, shipped))
    assert next(descriptions) == next(descriptions)
    for model in MODEL_NAMES:
        golden = fresh.load_golden_outputs(model)[:, 0]
        outputs = run_stream(backend, model, generate_clip(shipped.get_graph(model).frame))
        assert np.abs(outputs - golden).max() < 1e-3 * np.abs(golden).max()


@pytest.mark.slow
def test_object_classifier_does_not_change_the_weights_digest(
    checkpoints, exported_backend, tmp_path
):
    export_bundle(*checkpoints, tmp_path / "bundle", load_object_classifier(None))
    bundle, without_classifier = load_bundle(tmp_path / "bundle"), exported_backend.bundle
    assert bundle.model_names == (*without_classifier.model_names, "objects")
    assert bundle.weights_digest == without_classifier.weights_digest
    assert bundle.digest != without_classifier.digest


def test_default_bundle_is_within_operator_and_size_limits():
    graphs = list(DEFAULT_BUNDLE.glob("*.onnx"))
    assert len(graphs) == 4
    assert not [violation for path in graphs for violation in find_violations(onnx.load(path))]
    files = [*DEFAULT_BUNDLE.iterdir(), *SHIPPED_DIRECTORY.rglob("*")]
    assert sum(path.stat().st_size for path in files) < 25_000_000
