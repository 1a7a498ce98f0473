import csv
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from shiftwatch.core.errors import UserError
from shiftwatch.demo.scene import Person, SquareScene
from shiftwatch.demo.video import encode_video
from shiftwatch.inference.bundle import load_bundle
from shiftwatch_models.checkpoints import load_predictor, load_tar
from shiftwatch_models.data.cache import cache_video
from shiftwatch_models.networks.tar import Tar, list_weighted_layers
from shiftwatch_models.training import loop, predictor, pruning
from shiftwatch_models.training.loop import Recipe, Run, TrainingJob
from support.command import run_expecting_error, run_shiftwatch


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("classes")
    for name, speed in (("Normal", 30), ("sprint", 150)):
        (directory / name).mkdir()
        encode_video(
            directory / name / "a.mp4",
            SquareScene([Person(-1, speed, 300, (0, 0, 200))]).render_image,
            2,
        )
    (directory / "sprint/broken.mp4").write_text("not a video")
    return directory


class LinearLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.slope = nn.Parameter(torch.zeros(()))

    def forward(self, x, y):
        return {"loss": (self.slope * x - y).square().mean()}


def sample_points(count, rng):
    x = torch.from_numpy(rng.uniform(-1, 1, count))
    return x, x


def test_early_stopping_keeps_the_best_weights(tmp_path):
    """Training converges to a slope of 1, but the held-out optimum is 0.3."""
    line, held_out = LinearLoss(), [(torch.ones(1), torch.tensor([0.3]))]
    run = Run(200, 4, 0, Recipe(0.01, 0, patience=2), "")
    loop.train_model(line, sample_points, run, tmp_path, held_out)
    with (tmp_path / "curves.csv").open() as file:
        curves = list(csv.DictReader(file))
    assert [row["step"] for row in curves] == ["20", "40", "60", "80"]
    best = min(float(row["held_out_loss"]) for row in curves)
    assert (line.slope.item() - 0.3) ** 2 == pytest.approx(best, rel=1e-3)

    resumed = LinearLoss()
    loop.train_model(resumed, sample_points, run, tmp_path, held_out)
    assert resumed.slope == line.slope


def test_gradient_accumulation_gives_the_same_weights(tmp_path):
    slopes = []
    for at_once in (3, 8):
        line = LinearLoss()
        loop.train_model(
            line,
            sample_points,
            Run(6, 8, 0, Recipe(0.1, sgd=True, at_once=at_once), ""),
            tmp_path / str(at_once),
        )
        slopes.append(line.slope.item())
    assert slopes[0] == pytest.approx(slopes[1]) and slopes[0] > 0.1


@torch.no_grad()
def test_pruning_duplicate_channels_is_lossless():
    torch.manual_seed(0)
    block, x = Tar(["normal", "x"]).eval().blocks[0], torch.randn(6, 24, 9, 9)
    *expanded_layers, projection, _ = list_weighted_layers(block)
    for layer in expanded_layers:
        layer.weight.copy_(layer.weight[:48].repeat_interleave(3, dim=0))
    expected = block(x, 6)
    pruning._prune_and_refit_block(block, [x], [expected], 48)
    assert projection.weight.shape[1] == 48
    assert (block(x, 6) - expected).std() < 0.01 * (expected - x).std()


def test_interrupted_run_resumes_to_identical_weights(dataset_directory, tmp_path, monkeypatch):
    def train_weights(output_directory, steps=4):
        predictor.train_predictor(
            [dataset_directory],
            {},
            None,
            TrainingJob(output_directory, tmp_path / "cache", steps, seed=7),
        )
        return load_predictor(output_directory).network.state_dict()

    uninterrupted, save = train_weights(tmp_path / "whole"), loop._TrainingState.save

    def save_and_interrupt(state, path):
        save(state, path)
        if state.step == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "SAVE_INTERVAL_S", -1)
    monkeypatch.setattr(loop._TrainingState, "save", save_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train_weights(tmp_path / "interrupted")
    torch.testing.assert_close(
        train_weights(tmp_path / "interrupted"), uninterrupted, rtol=0, atol=0
    )
    with pytest.raises(UserError, match="other videos or options"):
        train_weights(tmp_path / "interrupted", steps=5)


def test_shipped_predictor_beats_zero_flow_at_every_horizon(videos, tmp_path):
    network = load_predictor(None).network
    segment = cache_video(videos / "runner.mp4", "motion", tmp_path)
    clips = predictor._sample_batch([segment], False, 6, np.random.default_rng(0))[0].transpose(
        0, 1
    )
    state = network.create_initial_states(clips[0])
    with torch.no_grad():
        for flow in clips[:8]:
            state = network.update_states(flow, state)
        for target, forecast in zip(
            clips[8:12], network.generate_forecasts(clips[7], state), strict=False
        ):
            assert (forecast - target).square().mean() < target.square().mean()


@pytest.mark.slow
def test_train_export_and_scan_commands(dataset_directory, videos, tmp_path):
    tar = run_shiftwatch(
        "train", "tar", dataset_directory, "--out", tmp_path / "tar", "--max-steps", "2"
    )
    assert "broken.mp4" in tar.stderr
    slim = (
        "train",
        "slim",
        dataset_directory,
        "--out",
        tmp_path / "slim",
        "--max-steps",
        "2",
        "--from",
    )
    run_shiftwatch(*slim, tmp_path / "tar")
    assert "has not been slimmed" in run_expecting_error(*slim, tmp_path / "slim")
    fine_tuning_options = ("--out", tmp_path / "p", "--max-steps", "2", "--from", "default")
    run_shiftwatch("train", "predictor", dataset_directory / "Normal", *fine_tuning_options)
    bundle = tmp_path / "bundle"
    run_shiftwatch(
        "export", "--tar", tmp_path / "slim", "--predictor", tmp_path / "p", "--out", bundle
    )
    assert load_bundle(bundle).manifest.classes == ("normal", "sprint")

    scan = (
        "scan",
        dataset_directory / "sprint/a.mp4",
        "--models",
        bundle,
        "--scores",
        tmp_path / "s.csv",
    )
    run_shiftwatch(*scan)
    assert np.loadtxt(tmp_path / "s.csv", delimiter=",", skiprows=1, usecols=4).mean() > 0.5

    shutil.copytree(dataset_directory / "sprint", tmp_path / "one/sprint")
    assert "named 'normal'" in run_expecting_error(
        "train", "tar", tmp_path / "one", "--out", tmp_path / "x"
    )


@pytest.mark.slow
def test_paper_recipe_evaluates_on_separate_videos(dataset_directory, tmp_path):
    test = shutil.copytree(dataset_directory, tmp_path / "test")
    options = ("--out", tmp_path / "tar", "--max-steps", "1", "--batch", "2", "--recipe", "paper")
    assert "both the training and the test" in run_expecting_error(
        "train", "tar", dataset_directory, "--test", dataset_directory, *options
    )
    result = run_shiftwatch(
        "train", "tar", dataset_directory, "--test", test, "--two-class", "--no-shift", *options
    )
    assert "2 test clips" in result.stdout
    with (tmp_path / "tar/confusion.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header == ["truth", "normal", "anomaly"]
    assert [sum(map(int, row[1:])) for row in rows] == [1, 1]
    assert "held_out_accuracy" in (tmp_path / "tar/curves.csv").read_text()
    assert load_tar(tmp_path / "tar").network.form == "colour"


PRINT_THREADS_AT_EXIT = """
from pathlib import Path
from shiftwatch.cli.main import main
try:
    main()
finally:
    print("threads:", [path.read_text() for path in Path("/proc/self/task").glob("*/comm")])
"""


@pytest.mark.slow
def test_torchrun_averages_gradients_of_two_processes(dataset_directory, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        rendezvous_options = (
            "--master-addr",
            "127.0.0.1",
            "--master-port",
            str(listener.getsockname()[1]),
        )
    train = ("train", "predictor", dataset_directory / "Normal", "--max-steps", "3")
    torchrun = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        *rendezvous_options,
    )
    (tmp_path / "command.py").write_text(PRINT_THREADS_AT_EXIT)
    result = subprocess.run(
        [*torchrun, tmp_path / "command.py", *train, "--out", tmp_path / "two"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("step 3,") == 1
    # A gloo thread that outlives the command intermittently aborts the process.
    assert result.stdout.count("threads:") == 2
    assert "gloo" not in result.stdout
    # A single process samples the same batches as rank 0.
    predictor.train_predictor(
        [dataset_directory / "Normal"], {}, None, TrainingJob(tmp_path / "one", tmp_path, 3)
    )
    one, two = (load_predictor(tmp_path / name).network.output.weight for name in ("one", "two"))
    assert 1e-5 < (one - two).abs().max() < 0.02
