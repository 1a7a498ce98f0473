"""Luma images and cue outputs that need no decoding or inference."""

import av
import cv2
import numpy as np

from shiftwatch.cues.interface import CueWindow, FrameCues
from shiftwatch.features.grid import GRID_COLUMNS, GRID_ROWS
from shiftwatch.features.tracks import Box, Track
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.scorer import LearningMode, Scorer
from shiftwatch.video.sampling import Frame

NEAR_CELLS, FAR_CELLS = np.s_[9:11, 2:18], np.s_[1:3, 2:18]
PERSON = Track(
    track_id=1,
    box=Box(0.48, 0.5, 0.52, 0.7),
    aspect_ratio=2.8,
    velocity=(0.1, 0),
    relative_speed=0.8,
    age_s=5,
    stationary_s=0,
    distance=1,
    origin=(0, 0.7),
    is_observed=True,
    touches_border=False,
    is_merged=False,
    parent_id=None,
    object_class="person",
    class_confidence=0.9,
)


def create_texture(seed, shape):
    cells = np.random.default_rng(seed).integers(30, 220, (shape[0] // 3, shape[1] // 3), "u1")
    return cv2.resize(cells, shape[::-1])


def render_sliding_box(time_s, pixels_per_s=20):
    luma, left = create_texture(0, (96, 160)), 10 + round(pixels_per_s * time_s)
    luma[30:60, left : left + 24] = create_texture(1, (30, 24))
    return luma


class ScorerDriver:
    """Feeds a scorer two frames a second. `on_frame` is called before each."""

    def __init__(self, baseline=None, learning_mode=LearningMode.LIVE):
        self.scorer = Scorer(baseline or Baseline(), ("normal", "fight"), 10, learning_mode)
        self.time_s, self.in_event, self.on_frame = 0.0, False, lambda: None

    def feed_motion(self, duration_s, *motions, lighting="day", p_fight=0.02):
        """Returns the first result of each event that begins. A motion is (cells, speed)."""
        speeds, first_results = np.zeros((GRID_ROWS, GRID_COLUMNS), np.float32), []
        for cells, speed in motions:
            speeds[cells] = speed
        probabilities = np.float32([1 - p_fight, p_fight])
        outputs = {"speed": speeds, "predictor": speeds / 2, "tar": probabilities}
        for _ in range(round(2 * duration_s)):
            self.time_s += 0.5
            self.on_frame()
            frame = Frame(self.time_s, self.time_s, 0, None, None)
            cues = FrameCues(frame, CueWindow(outputs, (outputs,)))
            result = self.scorer.score_frame(cues, lighting)
            if result.triggers and not self.in_event:
                first_results.append(result)
            self.in_event = bool(result.triggers)
        return first_results


BLANK_FRAME = Frame(0, 0, 0, None, av.VideoFrame(16, 9, "gray"))
