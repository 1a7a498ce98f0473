import json
import os
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from shiftwatch.core.errors import UserError
from shiftwatch.evaluation.ground_truth import Incident
from shiftwatch.evaluation.layouts import read_labelled_set
from shiftwatch.evaluation.metrics import apply_paper_protocol, compute_auc_and_eer
from shiftwatch.video.files import VideoFile
from support.command import list_events, run_expecting_error, run_shiftwatch

HEADER = "file,label,first_frame,last_frame\n"


def create_empty_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), max_size=30))
def test_auc_equals_probability_of_correct_ranking(frames):
    truth, scores = map(np.array, zip((True, 2), (False, 2), *frames, strict=True))
    differences = scores[truth][:, None] - scores[~truth]
    expected = (differences > 0).mean() + (differences == 0).mean() / 2
    assert compute_auc_and_eer(truth, scores.astype(float))["auc"] == pytest.approx(expected)


def test_eer():
    truth = np.array([0, 0, 0, 1, 0, 1, 1, 1], bool)
    assert compute_auc_and_eer(truth, np.arange(8.0))["eer"] == 0.25


def test_paper_protocol_normalizes_then_smooths():
    scores = np.random.default_rng(0).random(50) * 7 + 3
    normalized = (scores - scores.min()) / np.ptp(scores)
    moving_average = np.convolve(normalized, np.full(15, 1 / 15), "valid")
    np.testing.assert_allclose(apply_paper_protocol(scores)[7:-7], moving_average)


def test_evaluate_writes_metrics_and_plots_but_no_events(data, videos, tmp_path):
    (tmp_path / "a&$b_$.mp4").symlink_to(videos / "runner.mp4")
    (tmp_path / "unlabelled.mp4").symlink_to(videos / "runner.mp4")
    (tmp_path / "labels.csv").write_text(f"{HEADER}a&$b_$.mp4,run,41,84\nunlabelled.mp4,normal,,\n")
    masks = np.zeros((120, 36, 64), bool)
    masks[:, 24:30] = True
    np.savez(tmp_path / "masks.npz", **{"a&$b_$": masks})
    report = run_shiftwatch(
        "evaluate", tmp_path, "--camera", "Square", "--data", data, cwd=tmp_path
    )

    assert "Incidents caught: 1 of 1" in report.stdout
    metrics = json.loads((tmp_path / "evaluation/figures.json").read_text())
    assert (metrics["frames"], metrics["anomalous_frames"], metrics["false_alarms"]) == (240, 44, 1)
    assert metrics["normal_hours"] * 3600 == pytest.approx(19.6)
    assert metrics["precision"] == pytest.approx(0.5, abs=0.05)
    assert 1 <= metrics["median_delay_s"] <= 2
    assert metrics["region_hit_rate"] > 0.9
    assert 0.8 < metrics["scores"]["score"]["live"]["auc"] < 0.95
    for plot, expected in {"timeline.svg": "a&$b_$.mp4", "roc.svg": "Live protocol: AUC"}.items():
        svg = ElementTree.parse(tmp_path / "evaluation" / plot).getroot()
        assert expected in "".join(svg.itertext())
    assert list_events(data) == []


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a.mp4,fight,60,1200\n",
        "\ufeffMe;;\r\n\r\nFile;Label;First frame;Last frame;\r\n;;;\r\na.mp4; Fight;60;1.200;\r\n",
        'file,label,"first\nframe",last_frame,note\na.mp4,fight,60,1200,"two\nlines"\n',
        'label\tfile\tlast_frame\tfirst_frame\nfight\t"a.mp4"\t1,200\t60.0',
    ],
)
def test_label_csv_dialects_parse_identically(tmp_path, text):
    create_empty_files(tmp_path, "a.mp4")
    (tmp_path / "l.csv").write_text(text)
    [clip] = read_labelled_set(tmp_path / "l.csv").clips
    assert clip.incidents == (Incident(60, 1200, label="fight"),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "b.mp4,x,1,2", "line 2: there is no video"),
        (HEADER + "a.mp4,x,9,2", "first_frame is after"),
        (HEADER + "a.mp4,x,1,", "should be a frame number"),
        (HEADER + "a.mp4,x,1,1,200", "more cells"),
        ("file,label,from,to\na.mp4,x,1,2", "needs the columns"),
        ("a.mp4,x,1,2", "needs a header"),
        (HEADER + 'a.mp4,"car\ntheft",1,2', r"line 3: the label 'car\\ntheft' is invalid"),
    ],
)
def test_invalid_labels_are_rejected(tmp_path, text, message):
    create_empty_files(tmp_path, "a.mp4")
    (tmp_path / "l.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_labelled_set(tmp_path / "l.csv")


@pytest.mark.parametrize("text", ["0.2", "2E-01", "0.2 s", '"0,2"'])
def test_seconds_are_parsed_as_spreadsheets_write_them(tmp_path, text):
    create_empty_files(tmp_path, "a.mp4")
    (tmp_path / "l.csv").write_text(f"file,label,start_s,end_s\na.mp4,fight,{text},3")
    [clip] = read_labelled_set(tmp_path / "l.csv").clips
    assert clip.incidents == (Incident(0.2, 3, True, "fight"),)


def test_ucsd_layout(tmp_path):
    for clip, suffix in (
        ("Train/Train001", "tif"),
        ("Test/Test001", "tif"),
        ("Test/Test001_gt", "bmp"),
    ):
        (tmp_path / clip).mkdir(parents=True)
        for index in range(1, 7):
            cv2.imwrite(
                tmp_path / clip / f"{index:03}.{suffix}",
                np.full((24, 36), 255 * (index > 4), "u1"),
            )
    script = "TestVideoFile = {};\nTestVideoFile{end+1}.gt_frame = [1:2, 5:6];\n"
    (tmp_path / "Test/UCSDped2.m").write_text(script)
    labelled_set = read_labelled_set(tmp_path)
    [clip] = labelled_set.clips
    assert clip.incidents == (Incident(0, 1), Incident(4, 5))
    assert clip.masks().any(axis=(1, 2)).tolist() == [False] * 4 + [True] * 2
    with VideoFile(labelled_set.normal_videos[0]) as video:
        assert [frame.time_s for frame in video.read_frames()] == pytest.approx(np.arange(6) / 10)


def test_avenue_layout(tmp_path):
    labels = "ground_truth_demo/testing_label_mask/1_label.mat"
    create_empty_files(tmp_path, "training_videos/01.avi", "testing_videos/01.avi", labels)
    cells = np.empty((1, 6), object)
    for index in range(6):
        cells[0, index] = np.full((4, 8), index in (1, 2, 5), "u1")
    savemat(tmp_path / labels, {"volLabel": cells})
    labelled_set = read_labelled_set(tmp_path)
    assert labelled_set.clips[0].incidents == (Incident(1, 2), Incident(5, 5))
    assert labelled_set.normal_videos == [tmp_path / "training_videos/01.avi"]


def test_ucf_crime_layout(tmp_path):
    create_empty_files(tmp_path, "Arson/A1.mp4", "Normal/N1.mp4")
    (tmp_path / "Temporal_Anomaly_Annotation_for_Testing_Videos.txt").write_text(
        "A1.mp4  Arson  10  20  50  60  \nA2.mp4  Arson  1  2  -1  -1  \n"
        "N1.mp4  Normal  -1  -1  -1  -1  \n"
    )
    clips = read_labelled_set(tmp_path).clips
    arson = Incident(9, 19, label="arson"), Incident(49, 59, label="arson")
    assert [clip.incidents for clip in clips] == [arson, ()]


def test_missing_evaluate_extra_is_named(tmp_path):
    (tmp_path / "sklearn.py").write_text("raise ModuleNotFoundError(name='sklearn')")
    message = run_expecting_error(
        "evaluate", tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}
    )
    assert "needs sklearn" in message
    assert "'.[evaluate]'" in message
