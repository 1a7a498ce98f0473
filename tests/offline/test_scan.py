"""`learn` and `scan`, from the command line."""

import csv
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime

import av
import cv2
import numpy as np
import pytest

from shiftwatch.api import Events
from shiftwatch.demo.scene import SquareScene
from shiftwatch.demo.video import encode_video
from shiftwatch.video.files import VideoFile
from support.command import list_events, require_program, run_expecting_error, run_shiftwatch


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def run_ffmpeg(source, target, *options):
    subprocess.run(
        [require_program("ffmpeg"), "-v", "error", "-i", source, *options, target], check=True
    )
    return target


def test_scan_stores_the_incident_once_and_is_repeatable(data, videos, tmp_path):
    scan_arguments = ("scan", videos / "runner.mp4", "--camera", "Square", "--data", data)
    run_shiftwatch(
        *scan_arguments, "--scores", tmp_path / "one.csv", "--start", "2026-05-01T12:00:00+02:00"
    )
    [event] = list_events(data)
    assert (event["kind"], event["file"]) == ("anomaly", str(videos / "runner.mp4"))
    assert 4 <= event["start_s"] <= 5
    assert 7.5 <= event["end_s"] <= 9
    assert event["started_at"].startswith("2026-05-01T10:00:04.")

    with closing(sqlite3.connect(data / "events.db")) as database:
        query = "SELECT jpeg, region_left, region_top, region_right, region_bottom FROM frames"
        stored = database.execute(query).fetchall()
    assert len(stored) == event["frames"] >= 8
    shows_red_coat = []
    for jpeg, left, top, right, bottom in stored:
        image = cv2.imdecode(np.frombuffer(jpeg, "u1"), 1).astype(int)
        region = image[int(top * 360) : int(bottom * 360), int(left * 640) : int(right * 640)]
        shows_red_coat.append((region[..., 2] - region[..., 1] > 120).any())
    assert np.mean(shows_red_coat) > 0.8
    with av.open(data / event["clip"]) as clip:
        assert len(list(clip.decode(video=0))) >= 110, "the clip has its pre-roll and post-roll"

    run_shiftwatch(*scan_arguments, "--scores", tmp_path / "two.csv")
    assert list_events(data) == [event]
    rows = read_rows(tmp_path / "one.csv")
    assert rows == read_rows(tmp_path / "two.csv")
    assert [float(row["time_s"]) for row in rows] == pytest.approx(np.arange(120) / 10)
    assert float(rows[60]["score"]) > 1 > float(rows[20]["score"])
    assert 0 <= float(rows[60]["regularity"]) < float(rows[20]["regularity"]) <= 1


def test_with_no_baseline_a_file_is_its_own_and_nothing_is_saved(videos, tmp_path):
    data = tmp_path / "new"
    run_shiftwatch("scan", videos, "--data", data)
    assert [item["file"] for item in list_events(data)] == [str(videos / "runner.mp4")]
    with closing(sqlite3.connect(data / "events.db")) as database:
        assert not database.execute("SELECT * FROM baselines").fetchall()
    assert data.stat().st_mode & 0o077 == 0


def test_learn_adds_unless_reset(data, tmp_path):
    encode_video(tmp_path / "still.mp4", SquareScene([]).render_image, 3)
    learn_arguments = ("learn", tmp_path / "still.mp4", "--camera", "Square", "--data", data)
    assert "33 s" in run_shiftwatch(*learn_arguments).stdout
    assert " 3 s" in run_shiftwatch(*learn_arguments, "--reset").stdout


def test_a_one_second_file_with_an_awkward_name_gets_every_row(data, tmp_path):
    name = "=1+1 %d a:b é.mp4"
    encode_video(tmp_path / name, SquareScene([]).render_image, 1)
    run_shiftwatch("scan", name, "--data", data, "--scores", "s.csv", cwd=tmp_path)
    assert [row["file"] for row in read_rows(tmp_path / "s.csv")] == [f"'{name}"] * 10


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".mp4", "-vf scale=1278:718 -c:v libx264 -preset ultrafast -bf 2"),
        (".mkv", "-vf scale=181:321 -c:v ffv1 -pix_fmt gray"),
        (".avi", "-vf scale=320:180 -c:v mjpeg"),
        (".ts", "-vf scale=320:180 -c:v libx265 -x265-params log-level=none -preset ultrafast"),
        (".h264", "-c copy"),
    ],
)
def test_other_codecs_and_shapes_give_the_event_and_a_clip(data, videos, tmp_path, suffix, options):
    video = run_ffmpeg(videos / "runner.mp4", tmp_path / f"v{suffix}", "-t", "7", *options.split())
    run_shiftwatch("scan", video, "--camera", "Square", "--data", data)
    [event] = list_events(data)
    with av.open(data / event["clip"]) as clip:
        assert clip.streams.video[0].codec_context.codec_tag != "hev1"
        assert len(list(clip.decode(video=0))) >= 65


def test_a_4k_picture_is_analysed(tmp_path):
    encode_video(tmp_path / "4k.mp4", lambda _: np.zeros((2160, 3840, 3), "u1"), 0.2)
    with VideoFile(tmp_path / "4k.mp4") as video:
        assert [(item.image.width, item.luma.shape) for item in video.read_frames()] == [
            (1920, (96, 160))
        ] * 2


def test_a_file_starts_at_its_creation_time_else_before_its_last_change(videos, tmp_path):
    metadata_options = ("-c", "copy", "-metadata", "creation_time=2026-01-02T03:04:05Z")
    with VideoFile(
        run_ffmpeg(videos / "runner.mp4", tmp_path / "a.mp4", *metadata_options)
    ) as video:
        assert video.get_start_time() == datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    os.utime(shutil.copy(videos / "runner.mp4", tmp_path / "b.mp4"), (0, 1_000_012))
    with VideoFile(tmp_path / "b.mp4") as video:
        assert video.get_start_time().timestamp() == 1_000_000


def test_user_errors_get_one_message_and_store_nothing(data, videos, tmp_path):
    (tmp_path / "notes.txt").write_text("hello\n" * 500)
    (tmp_path / "empty.mp4").touch()
    scan_arguments = ("scan", "--camera", "Square", "--data", data, videos / "runner.mp4")
    assert "no such file" in run_expecting_error(*scan_arguments, tmp_path / "missing.mp4")
    assert "not a video" in run_expecting_error(*scan_arguments, tmp_path / "notes.txt")
    assert "not a video" in run_expecting_error(*scan_arguments, tmp_path / "empty.mp4")
    assert "not a model bundle" in run_expecting_error(*scan_arguments, "--models", tmp_path)
    assert "would overwrite" in run_expecting_error(
        *scan_arguments, "--scores", videos / "ordinary.mp4"
    )
    assert "s3cret" not in run_expecting_error(
        *scan_arguments, "rtsp://u:s3cret@127.0.0.1/x?pwd=s3cret"
    )
    assert "is a file" in run_expecting_error(*scan_arguments, "--data", tmp_path / "notes.txt")
    assert "no database" in run_expecting_error("status", "--data", tmp_path / "nowhere")
    assert list_events(data) == []


def test_tracks_file_and_event_follow_the_runner(data, videos, tmp_path):
    path = tmp_path / "tracks.csv"
    video = videos / "runner.mp4"
    run_shiftwatch("scan", video, "--camera", "Square", "--data", data, "--tracks", path)
    rows = read_rows(path)
    assert ",".join(rows[0]) == "file,time_s,track_id,class,left,top,right,bottom"
    assert all(0 <= float(row["left"]) < float(row["right"]) <= 1 for row in rows)
    with Events(data) as events:
        [event] = events.find()
        runner = events.tracks(event)[0]
    assert event.objects[0] == runner["class"]
    lefts = [float(row["left"]) for row in rows if int(row["track_id"]) == runner["track_id"]]
    assert np.ptp(lefts) > 0.3
    assert {point[1] for point in runner["points"]} <= set(lefts)


def test_a_nearly_empty_baseline_is_replaced_by_a_temporary_one(videos, tmp_path):
    options = ("--camera", "Square", "--data", tmp_path / "data")
    short = run_ffmpeg(videos / "ordinary.mp4", tmp_path / "short.mp4", "-t", "1")
    run_shiftwatch("learn", short, *options)
    assert "learning from these files first" in run_shiftwatch("scan", short, *options).stderr


def test_only_the_first_scan_of_a_file_counts_as_watched(data, videos):
    for start in ("2026-05-01T10:00Z", "2026-05-01T12:00Z"):
        run_shiftwatch(
            "scan", videos / "runner.mp4", "--camera", "Square", "--start", start, "--data", data
        )
    with Events(data) as events:
        gap_counts = [
            len(events.gaps(since=f"2026-05-01T{hour}:00:01Z", until=f"2026-05-01T{hour}:00:11Z"))
            for hour in (10, 12)
        ]
    assert gap_counts == [0, 1]
