"""Runs one rule on a video, with no baseline."""

from contextlib import closing

from shiftwatch.config.cameras import CameraConfig
from shiftwatch.pipeline import Pipeline
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.scorer import LearningMode
from shiftwatch.video.files import VideoFile


def find_event_starts(backend, path, rule):
    with VideoFile(path) as video:
        return find_event_starts_in_frames(backend, video.read_frames(), rule)


def find_event_starts_in_frames(backend, frames, rule):
    config = CameraConfig(
        url="rtsp://127.0.0.1/unused", lines={"road": [[0, 0.7], [1, 0.7]]}, rules={"rule": rule}
    )
    starts_s = {}
    pipeline = Pipeline(backend, Baseline(), config, LearningMode.FROZEN)
    with closing(pipeline):
        for result in pipeline.analyze_frames(frames):
            for trigger in result.triggers:
                if trigger.kind == "rule":
                    starts_s.setdefault(trigger.key, round(result.frame.time_s, 1))
    return list(starts_s.values())
