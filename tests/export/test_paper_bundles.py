"""The papers' models, from export to the daemon's pipeline."""

from contextlib import closing
from itertools import islice, product

import numpy as np
import onnxruntime
import pytest
import torch

from shiftwatch.cues.runner import CueRunner
from shiftwatch.features.extractor import FeatureExtractor
from shiftwatch.features.model_inputs import build_grey_input
from shiftwatch.inference.bundle import load_bundle
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend
from shiftwatch.video.files import VideoFile
from shiftwatch_export.bundling import export_bundle
from shiftwatch_export.graphs import trace_step
from shiftwatch_export.limits import find_violations
from shiftwatch_export.steps import AutoencoderStep, TarStep
from shiftwatch_models.checkpoints import Checkpoint, load_predictor, load_tar
from shiftwatch_models.networks.autoencoder import Autoencoder
from shiftwatch_models.networks.tar import Tar

pytestmark = pytest.mark.slow
ARCHITECTURES = [
    *product(("ae", "bi", "seq2seq"), ("rnn", "lstm", "gru")),
    ("seq2seq", "gru", 3, True),
    ("2d",),
]


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def compute_frame_cues(bundle, video, count, masks=()):
    extractor = FeatureExtractor(masks)
    with (
        VideoFile(video) as file,
        closing(CueRunner(OnnxRuntimeBackend(load_bundle(bundle)), masks)) as runner,
    ):
        frames = map(extractor.extract_features, islice(file.read_frames(), count))
        return [
            result for frame in frames for result in runner.push_features(frame)
        ] + runner.flush_stream()


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=str)
def test_every_architecture_traces_correctly_within_limits(architecture):
    step = AutoencoderStep(Autoencoder(*architecture)).eval()
    graph, window = trace_step(step), torch.rand(step.frame_shape)
    assert not find_violations(graph)
    [output] = onnxruntime.InferenceSession(graph.SerializeToString()).run(
        None, {"frame": window.numpy()}
    )
    np.testing.assert_allclose(output, step(window)[0], atol=1e-5)


@pytest.mark.parametrize("arch", ["seq2seq", "ae"])
def test_each_frame_gets_its_error_from_its_window(arch, videos, tmp_path):
    network = Autoencoder(arch, "rnn", 1).eval()
    export_bundle(load_tar(None), Checkpoint(network, "nothing"), tmp_path / "bundle")
    results = compute_frame_cues(tmp_path / "bundle", videos / "runner.mp4", 27)
    assert [result.frame.index for result in results] == list(range(27))
    for end in (16, 27):  # a full window, and the partial one at the stream's end
        window = np.stack(
            [build_grey_input(result.frame.luma) for result in results[end - 8 : end]]
        )
        squared_error = network.compute_squared_error(torch.from_numpy(window[:, None]), 1)
        expected = squared_error.mean(dim=(1, 2, 3))
        errors = [
            np.square(result.window.outputs["predictor"] / 10).mean()
            for result in results[end - 3 : end]
        ]
        np.testing.assert_allclose(errors, expected[-3:], rtol=2e-5)
    assert len(compute_frame_cues(tmp_path / "bundle", videos / "runner.mp4", 1)) == 1


def test_colour_tar_input_excludes_masked_pixels(videos, tmp_path):
    tar = Tar(["normal", "x"], form="colour", shift=False, variance=False, imagenet=True).eval()
    export_bundle(Checkpoint(tar, "nothing"), load_predictor(None), tmp_path / "bundle")

    def compute_distinct_probabilities(masks):
        clips = (videos / "runner.mp4", videos / "ordinary.mp4")
        return {
            compute_frame_cues(tmp_path / "bundle", clip, 3, masks)[0].window.outputs["tar"][0]
            for clip in clips
        }

    assert len(compute_distinct_probabilities(())) == 2
    assert len(compute_distinct_probabilities((((0, 0), (1, 0), (1, 1), (0, 1)),))) == 1


def test_resnet_50_streams_within_limits():
    step = TarStep(Tar(["normal", "x"], "resnet50")).eval()
    for parameter in step.parameters():  # the exporter would share the many that start as zeros
        parameter.normal_(0, 0.01)
    assert step.delay_frames == 12
    assert not find_violations(trace_step(step))
