"""The fine-tuning workflow: from reviewed events to a per-camera bundle."""

import csv
import json
import shutil
import signal

import av
import pytest

from shiftwatch.inference.bundle import DEFAULT_BUNDLE, MANIFEST, WEIGHTS, compute_sha256
from support.camera import FakeCamera
from support.command import (
    list_events,
    run_expecting_error,
    run_shiftwatch,
    start_daemon,
    wait_until,
)

LEFT_HALF = [[[0, 0], [0.5, 0], [0.5, 1], [0, 1]]]


def write_modified_bundle(directory):
    """Copies the default bundle, with a different weights digest."""
    shutil.copytree(DEFAULT_BUNDLE, directory, dirs_exist_ok=True)
    with (directory / WEIGHTS).open("ab") as file:
        file.write(bytes(64))
    manifest = json.loads((directory / MANIFEST).read_text())
    manifest["sha256"][WEIGHTS] = compute_sha256(directory / WEIGHTS)
    (directory / MANIFEST).write_text(json.dumps(manifest))
    return directory


def test_collect_writes_reviewed_events_as_a_dataset(data, videos, tmp_path):
    copies = [shutil.copy(videos / "runner.mp4", tmp_path / f"{name}.mp4") for name in "abc"]
    run_shiftwatch("scan", *copies, "--camera", "Square", "--data", data)
    output_directory = tmp_path / "out"
    assert "no reviewed anomaly" in run_expecting_error("collect", output_directory, "--data", data)
    assert "Square" in run_expecting_error(
        "collect", output_directory, "--data", data, "--camera", "square"
    )
    real_event, false_event, _ = list_events(data)
    run_shiftwatch(
        "events", "label", real_event["id"], "real", "--class", "../=Sprint", "--data", data
    )
    run_shiftwatch("events", "label", false_event["id"], "false", "--data", data)
    run_shiftwatch("collect", output_directory, "--data", data)
    files = {str(path.relative_to(output_directory)) for path in output_directory.rglob("*.*")}
    assert files == {
        "labels.csv",
        f"sprint/{real_event['id']}.mp4",
        f"normal/{false_event['id']}.mp4",
    }
    with (output_directory / "labels.csv").open() as file:
        rows = {row["label"]: row for row in csv.DictReader(file)}
    # This clip begins where its file does, since the event is in the first five seconds.
    span = [float(rows["sprint"][column]) for column in ("start_s", "end_s")]
    assert span == pytest.approx([real_event["start_s"] - 1, real_event["end_s"]], abs=0.11)
    assert "is not empty" in run_expecting_error("collect", output_directory, "--data", data)


@pytest.mark.parametrize("by_name", [True, False])
def test_record_applies_privacy_masks(normal_recording, tmp_path, by_name):
    config = tmp_path / "c.yaml"
    with FakeCamera(normal_recording) as camera:
        config.write_text(
            json.dumps({"cameras": {"Yard": {"url": camera.url, "privacy": LEFT_HALF}}})
        )
        options = ("--config", config, "--out", tmp_path / "out", "--minutes", "0.04")
        [path] = run_shiftwatch(
            "record", "Yard" if by_name else camera.url, *options
        ).stdout.split()
        camera.behaviour = "gone"
        assert "rtsp://127.0.0.1" in run_expecting_error("record", "Yard", *options)
    with av.open(path) as video:
        images = [frame.to_ndarray(format="gray") for frame in video.decode(video=0)]
    assert len(images) >= 10
    assert all(image[:, :150].max() < 20 < image[:, 170:].mean() for image in images)


def test_camera_bundle_has_a_separate_baseline(data, normal_recording, videos, tmp_path):
    config, bundle_directory = (
        tmp_path / "c.yaml",
        shutil.copytree(DEFAULT_BUNDLE, tmp_path / "own"),
    )
    with FakeCamera(normal_recording) as camera:
        cameras = {"Square": {"url": camera.url, "models": "own"}, "Other": {"url": camera.url}}
        config.write_text(json.dumps({"cameras": cameras}))
        with start_daemon(data, "--config", config) as daemon:
            wait_until(lambda: daemon.get_camera_status("Other")["frames_analysed"])
            assert daemon.get_camera_status("Square")["learnt_s"] >= 29
            write_modified_bundle(bundle_directory)
            daemon.process.send_signal(signal.SIGHUP)
            wait_until(lambda: "reloaded" in daemon.log)
            wait_until(lambda: daemon.get_camera_status("Square")["frames_analysed"])
            assert daemon.get_camera_status("Square")["learnt_s"] < 20
            assert daemon.get_camera_status("Other")["connections"] == 1
            (bundle_directory / WEIGHTS).unlink()
            daemon.process.send_signal(signal.SIGHUP)
            wait_until(lambda: "the old configuration stays" in daemon.log)
    scan = ("scan", videos / "runner.mp4", "--camera", "Square", "--config", config, "--data", data)
    assert "weights.bin is missing" in run_expecting_error(*scan)


def test_evaluate_compares_two_bundles(data, videos, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text(f"file,label,start_s,end_s\n{videos / 'runner.mp4'},run,4,8.5\n")
    evaluate = (
        "evaluate",
        labels,
        "--models",
        write_modified_bundle(tmp_path / "new"),
        "--against",
        "default",
    )
    assert "has no baseline for" in run_expecting_error(
        *evaluate, "--camera", "Square", "--data", data
    )
    result = run_shiftwatch(
        *evaluate, "--learn", videos / "ordinary.mp4", "--out", tmp_path / "out"
    )
    [detected_line] = (line for line in result.stdout.splitlines() if line.startswith("Incidents"))
    assert detected_line.count("1 of 1") == 2
    assert {path.parent.name for path in tmp_path.glob("out/*/roc.svg")} == {"models", "against"}
