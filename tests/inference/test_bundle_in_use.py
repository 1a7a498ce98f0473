"""A loaded bundle does not depend on its files."""

import shutil

from shiftwatch.inference.backend import compute_golden_error
from shiftwatch.inference.bundle import DEFAULT_BUNDLE, MODEL_NAMES, WEIGHTS, load_bundle
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend


def test_copying_over_a_bundle_in_use_changes_nothing(tmp_path):
    directory = shutil.copytree(DEFAULT_BUNDLE, tmp_path / "bundle")
    backend = OnnxRuntimeBackend(load_bundle(directory))
    with (directory / WEIGHTS).open("r+b") as file:
        file.write(bytes((directory / WEIGHTS).stat().st_size))
    assert max(compute_golden_error(backend, model) for model in MODEL_NAMES) < 1e-3
