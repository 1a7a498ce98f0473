"""Incidents that are edited from real footage: darkened, slowed, paused, reversed or redated."""

import io
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from itertools import dropwhile, takewhile

import av
import cv2
import numpy as np

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.cues.cache import CueCache
from shiftwatch.events.recorder import EventRecorder
from shiftwatch.pipeline import Pipeline
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.scorer import LearningMode
from shiftwatch.video.sampling import RATE_HZ, FrameSampler
from support.sinks import CollectingSink

FIRST_DAY = datetime.fromisoformat("2026-06-01T10:00")


@dataclass(frozen=True)
class Scene:
    """Times are seconds in `file`, and are model-labelled."""

    file: str
    empty_s: tuple[float, float]
    passage_s: tuple[float, float]
    stop_s: float
    """A time within the passage at which the object is fully in view."""


SCENES = {
    "courtyard": Scene("stationary/courtyard-bag.mp4", (4.5, 8.5), (26, 38.9), 31),
    "corridor": Scene("stationary/corridor-briefcase.mp4", (0, 0.1), (0, 3.2), 2.2),
    "office": Scene("ordinary/office.mp4", (8, 12), (17, 22.5), 20.5),
    "highway": Scene("ordinary/highway.mp4", (0, 0.1), (0, 20), 12),
}


@cache
def read_images(path, start_s, end_s, pace=1.0):
    """Returns BGR images at RATE_HZ, of the footage played at `pace` times its speed."""
    images = []
    with av.open(path) as container:
        frames = dropwhile(lambda frame: frame.time < start_s, container.decode(video=0))
        for frame in takewhile(lambda frame: frame.time < end_s, frames):
            while len(images) <= (frame.time - start_s) / pace * RATE_HZ + 1e-6:
                images.append(frame.to_ndarray(format="bgr24"))
    return images


def extend_images(images, duration_s):
    """Plays `images` forwards and backwards for `duration_s`."""
    cycle = images + images[::-1]
    return [cycle[index % len(cycle)] for index in range(round(duration_s * RATE_HZ))]


class Clip:
    """Images with sensor noise. Inference runs once, however often the clip is analysed."""

    def __init__(self, backend, images, gain=1.0):
        self._backend, self._cache, self.frames = backend, None, []
        sampler, rng = FrameSampler(), np.random.default_rng(0)
        noise = np.rint(rng.normal(0, 2, (7, *images[0].shape[:2], 1))).astype("i2").repeat(3, 3)
        for index, image in enumerate(images):
            noisy = cv2.addWeighted(image, gain, noise[index % 7], 1, 0, dtype=cv2.CV_8U)
            video_frame = av.VideoFrame.from_ndarray(noisy, "bgr24").reformat(format="yuv420p")
            self.frames.append(sampler.sample_frame(video_frame, index / RATE_HZ, index / RATE_HZ))

    def analyze_clip(self, baseline, learning_mode, start=FIRST_DAY):
        pipeline = Pipeline(self._backend, baseline, AnalysisConfig(), learning_mode)
        pipeline.time_origin, input_cache = start.timestamp(), self._cache
        if not input_cache:
            self._cache = CueCache(io.BytesIO(), pipeline.cue_runner.delay_frames)
            pipeline.output_cache = self._cache
        with closing(pipeline):
            return list(pipeline.analyze_frames(self.frames, input_cache))

    def learn(self, baseline, duration_s=0, start=FIRST_DAY):
        """Repeats the clip until `baseline` has grown by `duration_s`."""
        for _ in range(max(round(duration_s * RATE_HZ / len(self.frames)), 1)):
            self.analyze_clip(baseline, LearningMode.TRAINING, start)
        return baseline

    def scan(self, baseline, start=FIRST_DAY):
        """Returns the events, and the highest score."""
        events = CollectingSink()
        recorder = EventRecorder("camera", events, None, lambda: None)
        results = self.analyze_clip(baseline, LearningMode.FROZEN, start)
        for result in results:
            recorder.record_result(result)
        recorder.close()
        return list(events.values()), max(result.score for result in results)


class Scenarios:
    """Each method returns the events and the highest score of one incident in one scene."""

    def __init__(self, backend, footage, scene_name):
        self._backend, self._scene = backend, SCENES[scene_name]
        self._path = footage / self._scene.file
        self._empty = read_images(self._path, *self._scene.empty_s)
        self._lead_in = extend_images(self._empty, 3)
        self._passage = read_images(self._path, *self._scene.passage_s)
        self._empty_clip = Clip(backend, extend_images(self._empty, 10))
        self._passage_clip = Clip(backend, self._lead_in + self._passage)
        self._passage_baseline = None

    def enter_at_night(self, mean_luma, pace):
        gain = mean_luma / cv2.cvtColor(self._empty[0], cv2.COLOR_BGR2GRAY).mean()
        baseline = Clip(self._backend, extend_images(self._empty, 10), gain).learn(Baseline(), 130)
        passage = read_images(self._path, *self._scene.passage_s, pace)
        return Clip(self._backend, self._lead_in + passage, gain).scan(baseline)

    def pass_at_hour(self, hour):
        baseline = Baseline()
        for day in range(4):
            self._passage_clip.learn(baseline, 30, FIRST_DAY + timedelta(days=day))
            self._empty_clip.learn(baseline, 10, FIRST_DAY.replace(hour=3) + timedelta(days=day))
        return self._passage_clip.scan(baseline, FIRST_DAY.replace(hour=hour) + timedelta(days=4))

    def stand_still(self, duration_s):
        stop_index = round((self._scene.stop_s - self._scene.passage_s[0]) * RATE_HZ)
        before, after = self._passage[:stop_index], self._passage[stop_index:]
        return self._scan_images(
            self._lead_in + before + extend_images(after[:1], duration_s) + after
        )

    def pass_in_reverse(self):
        """The clip starts with the passage's last frame, so it needs no lead-in."""
        return self._scan_images(self._passage[::-1])

    def leave_bag(self, start_s, end_s):
        images = read_images(self._path, start_s, end_s)
        baseline = Clip(self._backend, extend_images(self._passage, 26)).learn(Baseline(), 130)
        images = self._lead_in + images + extend_images(images[-1:], 20)
        return Clip(self._backend, images).scan(baseline)

    def overlay_nuisance(self, nuisance):
        rng = np.random.default_rng(0)
        images = extend_images(self._empty, 15)
        images = [nuisance(image, index / RATE_HZ, rng) for index, image in enumerate(images)]
        return Clip(self._backend, images).scan(self._empty_clip.learn(Baseline(), 130))

    def _scan_images(self, images):
        if not self._passage_baseline:
            duration_s = 12 * (len(self._lead_in) + len(self._passage)) / RATE_HZ
            self._passage_baseline = self._passage_clip.learn(Baseline(), max(duration_s, 130))
        return Clip(self._backend, images).scan(self._passage_baseline)
