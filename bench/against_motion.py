"""Debian's `motion` on Ped2 and UMN: the minimum normal time flagged at full incident recall.

usage: PYTHONPATH=tests python bench/against_motion.py FOOTAGE

Each scene is played to `motion` in real time, and it reports how many pixels changed in each
frame. Its `threshold` and `minimum_motion_frames` are then tuned on the results, per scene. A
barcode under the image, masked from detection, identifies the frame of each report.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from motion_process import start_motion
from numpy.lib.stride_tricks import sliding_window_view

from shiftwatch.evaluation.layouts import read_labelled_set
from shiftwatch.video.files import VideoFile
from support.benchmark import create_parser
from support.camera import FakeCamera, encode_recording

BARCODE_BITS = 12
BAR_SIZE = 16
SETTLING_FRAMES = 10  # frames after the cut between two clips are not scored


def measure_changed_pixels(images: list[np.ndarray], despeckle: dict) -> np.ndarray:
    height, width = images[0].shape[:2]

    def render_with_barcode(time_s):
        frame_index = round(10 * time_s)
        strip = np.zeros((BAR_SIZE, width, 3), np.uint8)
        for bit in range(BARCODE_BITS):
            strip[:, bit * BAR_SIZE : (bit + 1) * BAR_SIZE] = 255 * (frame_index >> bit & 1)
        return np.vstack([images[frame_index], strip])

    size = (width, height + BAR_SIZE)
    changed_counts = np.full(len(images), np.nan)
    with (
        TemporaryDirectory() as output_directory,
        FakeCamera(encode_recording(render_with_barcode, len(images) / 10, size)) as camera,
    ):
        mask = np.vstack([np.full((height, width), 255, "u1"), np.zeros((BAR_SIZE, width), "u1")])
        cv2.imwrite(f"{output_directory}/mask.pgm", mask)
        report_every_frame = {"emulate_motion": "on", "picture_output": "on", "movie_output": "off"}
        with start_motion(
            camera.url,
            size,
            Path(output_directory),
            **report_every_frame,
            mask_file=f"{output_directory}/mask.pgm",
            **despeckle,
            threshold=1,
            text_right='""',
            picture_filename="%D-%s-%q",
        ):
            while camera.sent_count < len(images) + 50:  # the camera loops, and `motion` lags
                time.sleep(0.1)
        for path in Path(output_directory).glob("*.jpg"):
            if (image := cv2.imread(path, 0)) is not None:
                bits = image[height + BAR_SIZE // 2, BAR_SIZE // 2 :: BAR_SIZE][:BARCODE_BITS] > 128
                if (frame_index := bits @ (1 << np.arange(BARCODE_BITS))) < len(changed_counts):
                    changed_counts[frame_index] = np.fmax(
                        changed_counts[frame_index], int(path.name.split("-")[0])
                    )
    reported_indices = np.flatnonzero(~np.isnan(changed_counts))
    print(f"  `motion` reported on {len(reported_indices)} of {len(changed_counts)} frames")
    return np.interp(
        np.arange(len(changed_counts)), reported_indices, changed_counts[reported_indices]
    )


def read_scene(clips, max_frames):
    """Return the concatenated images, each one's incident id (0 if normal), and a scoring mask."""
    images, incident_ids, is_scored = [], [], []
    for clip_number, clip in enumerate(clips, 1):
        with VideoFile(clip.path) as video:
            for position, frame in enumerate(islice(video.read_frames(), max_frames)):
                is_incident = any(
                    incident.contains_frames(frame.index, frame.time_s)
                    for incident in clip.incidents
                )
                images.append(frame.image.to_ndarray(format="bgr24"))
                incident_ids.append(clip_number if is_incident else 0)
                is_scored.append(position >= SETTLING_FRAMES)
    return images, np.array(incident_ids), np.array(is_scored)


def evaluate_scene(name, clips, despeckle, max_frames=None):
    images, incident_ids, is_scored = read_scene(clips, max_frames)
    changed_counts = measure_changed_pixels(images, despeckle) * is_scored
    candidates = []
    for run_length in (1, 2, 3, 5, 10):
        sustained = sliding_window_view(
            np.pad(changed_counts, (run_length - 1, 0)), run_length
        ).min(1)
        threshold = min(sustained[incident_ids == key].max() for key in set(incident_ids) - {0})
        # `motion` also keeps the frames of the run that triggered it.
        is_triggered = np.pad(sustained >= threshold, (0, run_length - 1))
        is_flagged = sliding_window_view(is_triggered, run_length).any(axis=1)
        normal_fraction = is_flagged[is_scored & (incident_ids == 0)].mean()
        recall = is_flagged[incident_ids > 0].mean()
        candidates.append((normal_fraction, recall, threshold, run_length))
    normal_fraction, recall, threshold, run_length = min(candidates)
    print(
        f"{name} {despeckle}: {normal_fraction:.1%} of normal time and {recall:.1%} of "
        f"incident time flagged (threshold {threshold:.0f}, {run_length} frames)"
    )


def main():
    arguments = create_parser(__doc__).parse_args()
    scenes = {"ped2": read_labelled_set(arguments.footage / "ucsd-ped2").clips}
    if arguments.smoke:  # the first clip's incident starts at frame 60
        evaluate_scene("ped2", scenes["ped2"][:1], {}, max_frames=64)
        return
    for clip in read_labelled_set(arguments.footage / "umn").clips:
        scenes.setdefault(clip.path.parent.name, []).append(clip)
    with ThreadPoolExecutor(len(scenes)) as pool:
        for despeckle in ({}, {"despeckle_filter": "EedDl"}):
            list(pool.map(evaluate_scene, scenes, scenes.values(), repeat(despeckle)))


if __name__ == "__main__":
    main()
