"""Exports a bundle, and publishes it only if its outputs match PyTorch's."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from shiftwatch.core.arrays import Float32Array
from shiftwatch.core.errors import UserError
from shiftwatch.inference.backend import compute_golden_error
from shiftwatch.inference.bundle import (
    GOLDEN,
    MANIFEST,
    WEIGHTS,
    Graph,
    Manifest,
    compute_sha256,
    generate_golden_inputs,
    load_bundle,
)
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend
from shiftwatch_export.fusing import fuse_shifts
from shiftwatch_export.graphs import externalize_weights, trace_step
from shiftwatch_export.limits import find_violations
from shiftwatch_export.steps import AutoencoderStep, ObjectStep, PredictorStep, Step, TarStep
from shiftwatch_models.checkpoints import Checkpoint, RegularityNetwork
from shiftwatch_models.networks.object_classifier import ObjectClassifier
from shiftwatch_models.networks.predictor import Predictor
from shiftwatch_models.networks.tar import Tar

TOLERANCE = 1e-3
PLUGIN_GRAPH = "tar_plugin.onnx"


def _compute_golden_outputs(step: Step) -> Float32Array:
    states, outputs = step.create_initial_states(), []
    for frame in generate_golden_inputs(step.frame_shape):
        output, *states = step(torch.from_numpy(frame), *states)
        outputs.append(output.numpy())
    return np.stack(outputs)


@torch.no_grad()
def _write_bundle(
    tar: Checkpoint[Tar],
    predictor: Checkpoint[RegularityNetwork],
    objects: Checkpoint[ObjectClassifier] | None,
    directory: Path,
) -> None:
    network = predictor.network
    steps: dict[str, Step] = {
        "tar": TarStep(tar.network).eval(),
        "predictor": (
            PredictorStep(network) if isinstance(network, Predictor) else AutoencoderStep(network)
        ).eval(),
    }
    if objects:
        steps["objects"] = ObjectStep(objects.network).eval()
    golden = {model: _compute_golden_outputs(step) for model, step in steps.items()}
    np.savez(directory / GOLDEN, allow_pickle=False, **golden)
    graphs = {f"{model}.onnx": trace_step(step) for model, step in steps.items()}
    # Baselines are stored under the digest of WEIGHTS, so the object classifier stays out of it.
    externalize_weights([graphs["tar.onnx"], graphs["predictor.onnx"]], directory / WEIGHTS)
    if tar.network.shift and tar.network.backbone == "mobilenetv2":  # the kernel ends in ReLU6
        graphs[PLUGIN_GRAPH] = fuse_shifts(graphs["tar.onnx"])
    for name, graph in graphs.items():
        if violations := find_violations(graph):
            raise UserError(f"TensorRT 8.2 could not read {name}: {'; '.join(violations)}")
        (directory / name).write_bytes(graph.SerializeToString())

    def describe_graph(model: str, trained_on: str) -> Graph:
        return Graph(
            file=f"{model}.onnx",
            plugin_file=PLUGIN_GRAPH if model == "tar" and PLUGIN_GRAPH in graphs else None,
            normalisation=steps[model].input_type,
            frame=steps[model].frame_shape,
            output=golden[model].shape[1:],
            states=tuple(tuple(state.shape) for state in steps[model].create_initial_states()),
            delay_frames=steps[model].delay_frames,
            trained_on=trained_on,
        )

    manifest = Manifest(
        format_version=1,
        rate_hz=10,
        classes=tuple(tar.network.classes),
        tar=describe_graph("tar", tar.trained_on),
        predictor=describe_graph("predictor", predictor.trained_on),
        objects=describe_graph("objects", objects.trained_on) if objects else None,
        sha256={path.name: compute_sha256(path) for path in sorted(directory.iterdir())},
    )
    (directory / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n")


def _check_replaceable(output_directory: Path) -> None:
    """Raises UserError unless `output_directory` is missing, empty or a bundle."""
    if not output_directory.exists():
        return
    bundle_files = {
        MANIFEST,
        WEIGHTS,
        GOLDEN,
        *(path.name for path in output_directory.glob("*.onnx")),
    }
    names = (
        {path.name for path in output_directory.iterdir()}
        if output_directory.is_dir()
        else {output_directory.name}
    )
    if names and not {MANIFEST, GOLDEN} <= names <= bundle_files:
        raise UserError(
            f"{output_directory} contains files that are not a bundle's; choose another --out"
        )


def export_bundle(
    tar: Checkpoint[Tar],
    predictor: Checkpoint[RegularityNetwork],
    output_directory: Path,
    objects: Checkpoint[ObjectClassifier] | None = None,
) -> None:
    output_directory = output_directory.resolve()
    _check_replaceable(output_directory)
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output_directory.parent, prefix=".export-") as temporary_directory:
        staging_directory = Path(temporary_directory) / "bundle"
        staging_directory.mkdir()
        _write_bundle(tar, predictor, objects, staging_directory)
        backend = OnnxRuntimeBackend(load_bundle(staging_directory))
        for model in backend.bundle.model_names:
            if (error := compute_golden_error(backend, model)) > TOLERANCE:
                raise UserError(
                    f"the exported {model} differs from PyTorch's by {error:.2%}, so no bundle "
                    "was written. If its training diverged, train it again"
                )
        if output_directory.exists():
            shutil.move(output_directory, Path(temporary_directory) / "replaced")
        staging_directory.rename(output_directory)
