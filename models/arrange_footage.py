"""Arranges the public footage named in docs/model-card.md for training and evaluation.

usage: python models/arrange_footage.py FOOTAGE OUT

OUT/first, OUT/second   the halves of each ordinary video; no second half is ever trained on
OUT/all                 TAR's classes, from every fight clip
OUT/without-N           the same without fold N, which is in OUT/fold-N
OUT/hockey              for pre-training TAR
OUT/normal              ordinary footage for the predictor
"""

import csv
import subprocess
import sys
from pathlib import Path

from shiftwatch.video.files import VideoFile


def link_video(video: Path, directory: Path, name: str = "") -> None:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / (name or video.name)).symlink_to(video.resolve())


def cut_video(video: Path, output_path: Path, start_s: float, end_s: float) -> None:
    """Encodes losslessly, so that cutting adds no artefacts."""
    output_path.parent.mkdir(parents=True, exist_ok=True)
    trim = f"trim={start_s}:{end_s},setpts=PTS-STARTPTS"
    codec_options = ["-c:v", "libx264", "-qp", "0", "-preset", "ultrafast"]
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", video, "-vf", trim, *codec_options, output_path], check=True
    )


def main(footage_directory: Path, output_directory: Path) -> None:
    for video in sorted((footage_directory / "ordinary").glob("*.mp4")):
        with VideoFile(video) as file:
            duration_s = file.duration_s
        cut_video(video, output_directory / "first" / video.name, 0, duration_s / 2)
        cut_video(video, output_directory / "second" / video.name, duration_s / 2, duration_s)

    with (footage_directory / "cctv-fights/clips.csv").open() as table:
        clips = list(csv.DictReader(table))
    folds = sorted({clip["fold"] for clip in clips})
    for name in ["all", *(f"without-{fold}" for fold in folds)]:
        for clip in clips:
            group = f"fold-{clip['fold']}" if name == f"without-{clip['fold']}" else name
            link_video(
                footage_directory / "cctv-fights" / clip["file"],
                output_directory / group / clip["label"],
            )
        # Videos are sampled uniformly, and each of these is as long as dozens of fight clips.
        for copy in "abc":
            for video in (output_directory / "first").iterdir():
                link_video(video, output_directory / name / "normal", f"{copy}-{video.name}")
        # One person alone is never a fight. `without-N` also leaves out subject N.
        for video in (footage_directory / "falls").glob("*/*.mp4"):
            if not video.name.startswith(name.replace("without-", "subject")):
                link_video(
                    video, output_directory / name / "normal", f"{video.parent.name}-{video.name}"
                )

    # A different class name makes fine-tuning fit a new head.
    for label, name in (("fight", "brawl"), ("normal", "normal")):
        for video in (footage_directory / "hockey" / label).iterdir():
            link_video(video, output_directory / "hockey" / name)

    for directory in (
        output_directory / "first",
        footage_directory / "cctv-fights/normal",
        footage_directory / "falls/normal",
    ):
        for video in directory.iterdir():
            link_video(video, output_directory / "normal")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
