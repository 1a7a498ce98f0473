"""Runs the real TensorRT server under Python 3.6, with fake tensorrt and pycuda modules."""

import json
import os
import shlex
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from shiftwatch.core.board import PYTHON_VARIABLE
from shiftwatch.inference.bundle import (
    GOLDEN,
    MANIFEST,
    WEIGHTS,
    compute_sha256,
    generate_golden_inputs,
    load_bundle,
)
from shiftwatch_export.building import build_engines
from support.gpu_tools import require_tool

FAKE_LIBRARY_DIRECTORY = Path(__file__).parent / "fake_nvidia"
TOY_MODEL_NAMES = ("tar", "predictor")
_TOY_GRAPH = """<ir_version: 7, opset_import: ["": 13]>
echo (float[1,2,8,8] frame, float[1,2,8,8] state0, float[1,2,8,8] state1)
  => (float[1,2,8,8] output, float[1,2,8,8] next0, float[1,2,8,8] next1) {
    output = Sub(frame, state1)
    next0 = Tanh(frame)
    next1 = Add(state0, frame)
}"""


def compute_toy_outputs(frames):
    """The expected outputs of the toy networks, from zero states."""
    padded = np.concatenate([np.zeros((2, *frames.shape[1:]), np.float32), frames])
    return frames - padded[1:-1] - np.tanh(padded[:-2])


def write_toy_bundle(directory):
    """Two minimal networks with two frames of state, for tests that do not depend on the models."""
    directory.mkdir()
    graph, shape = onnx.parser.parse_model(_TOY_GRAPH), (1, 2, 8, 8)
    for name in ("tar", "predictor", "tar_plugin"):
        graph.doc_string = "ShiftExpand" * (name == "tar_plugin")
        onnx.save(graph, directory / f"{name}.onnx")
    (directory / WEIGHTS).touch()
    np.savez(
        directory / GOLDEN,
        **dict.fromkeys(
            TOY_MODEL_NAMES, compute_toy_outputs(np.stack(list(generate_golden_inputs(shape))))
        ),
    )
    manifest = load_bundle().manifest.model_dump(exclude={"objects"})
    for model in TOY_MODEL_NAMES:
        manifest[model] |= {"frame": shape, "output": shape, "states": [shape, shape]}
    manifest["sha256"] = {path.name: compute_sha256(path) for path in directory.iterdir()}
    (directory / MANIFEST).write_text(json.dumps(manifest))
    return load_bundle(directory)


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


class FakeGpu:
    def __init__(self, directory, monkeypatch):
        directory.mkdir()
        self.directory, self._settings = directory, {}
        self.configure()
        arguments = (
            f"FAKE_GPU_DIRECTORY={directory}",
            f"PYTHONPATH={FAKE_LIBRARY_DIRECTORY}",
            str(require_tool("python36/bin/python")),
        )
        python = write_script(directory / "python", f'exec env {shlex.join(arguments)} "$@"')
        monkeypatch.setenv(PYTHON_VARIABLE, str(python))
        # An empty library for the plugin. tests/export/test_plugin.py compiles the real one.
        write_script(
            directory / "nvcc",
            'while [ "$1" != -o ]; do shift; done; exec gcc -shared -x c /dev/null -o "$2"',
        )
        monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)

    def configure(self, **settings):
        """See the `get_setting` calls in fake_nvidia/. Takes effect in a running server too."""
        self._settings |= settings
        (self.directory / "next.json").write_text(json.dumps(self._settings))
        (self.directory / "next.json").replace(self.directory / "scenario.json")

    def read_events(self, kind):
        """Returns (pid, details) for each recorded event of this `kind`."""
        path = self.directory / "events"
        lines = (
            [line.split(" ", 2) for line in path.read_text().splitlines()] if path.exists() else []
        )
        return [(int(pid), "".join(rest)) for pid, event, *rest in lines if event == kind]

    @property
    def pid(self):
        """The process ID of the most recently started server."""
        return self.read_events("init")[-1][0]


def is_process_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    return FakeGpu(tmp_path / "gpu", monkeypatch)


@pytest.fixture(scope="module")
def toy_bundle(tmp_path_factory):
    return write_toy_bundle(tmp_path_factory.mktemp("toy") / "bundle")


def build_test_engines(bundle, data_directory, force=False):
    return build_engines(bundle, data_directory, force, report_progress=print)


def generate_frames(count, shape=(2, 8, 8), seed=0):
    return np.random.default_rng(seed).standard_normal((count, *shape), np.float32)
