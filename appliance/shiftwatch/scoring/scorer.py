"""Scores one camera's cue outputs against its baseline."""

import math
from enum import Enum, auto

import cv2

from shiftwatch.cues import action, flow_prediction, speed
from shiftwatch.cues.interface import FrameCues
from shiftwatch.cues.track_model import is_moving
from shiftwatch.cues.triggers import Explanation, Trigger
from shiftwatch.scoring.alarm import SUSTAIN_SCORE, Alarm
from shiftwatch.scoring.baseline import ARMED_S, Baseline
from shiftwatch.scoring.day_night import Lighting
from shiftwatch.scoring.explanation import explain_anomaly
from shiftwatch.scoring.profile import ScoringReference
from shiftwatch.scoring.results import FrameResult
from shiftwatch.scoring.updater import BaselineUpdater

MAX_REFERENCE_AGE_FRAMES = 600
CLUTTER_DETECTION_S = 1.0
"""The tracker needs this much of a stream to recognise snow and webs. Until then, their flow
must not start an alarm."""


class LearningMode(Enum):
    LIVE = auto()
    """Updates the baseline from every frame outside an alarm."""
    TRAINING = auto()
    """Updates the baseline from every frame, and raises no alarm."""
    FROZEN = auto()
    """Leaves the baseline unchanged."""


class Scorer:
    def __init__(
        self,
        baseline: Baseline,
        action_classes: tuple[str, ...],
        alerts_per_day: float,
        learning_mode: LearningMode,
    ) -> None:
        self.baseline = baseline
        self.updater = BaselineUpdater(baseline)
        self.alerts_per_day = alerts_per_day
        self._action_classes, self._learning_mode = action_classes, learning_mode
        self._alarm, self._unadapted_alarm = Alarm(), Alarm()
        self._alarm_track_id: int | None = None
        self._alarm_peak_score, self._started_s = 0.0, math.inf
        self._references: dict[tuple[Lighting, bool], ScoringReference] = {}
        self._reference_inputs: tuple[object, ...] = ()
        self._frames_until_refresh = 0.0

    @property
    def is_armed(self) -> bool:
        return self._learning_mode is LearningMode.FROZEN or self.baseline.observed_s >= ARMED_S

    def score_frame(
        self, cues: FrameCues, lighting: Lighting, is_enabled: bool = True
    ) -> FrameResult:
        """Unless `is_enabled`, the frame is not learnt and cannot start an alarm."""
        self._expire_references()
        reference = self._get_reference(lighting, include_adaptation=True)
        cue_ratios = reference.compute_ratios(cues.window)
        ratio, threshold = max(cue_ratios.values()), reference.threshold
        is_training = self._learning_mode is LearningMode.TRAINING
        may_begin = is_enabled and self.is_armed and not is_training
        frame_score, time_s = ratio / threshold.ratio, cues.frame.time_s
        self._started_s = min(self._started_s, time_s)
        if time_s - self._started_s < CLUTTER_DETECTION_S:
            may_begin &= ratio > max(cue_ratios[speed.NAME], cue_ratios[flow_prediction.NAME])
        explanation = None
        if frame_score >= SUSTAIN_SCORE:
            explanation = explain_anomaly(cues.window, reference, cue_ratios, self._action_classes)
        # Only the object that caused the alarm extends it. Another's anomaly is another event.
        candidates = explanation.tracks if explanation else cues.window.tracks
        is_held = any(
            track.track_id == self._alarm_track_id and is_moving(track) for track in candidates
        )
        cue_scores = [value / threshold.ratio for value in cue_ratios.values()]
        self._alarm.update(cue_scores, time_s, may_begin, is_held)
        self._update_alarm_track(explanation, frame_score)
        if is_enabled and self._learning_mode is not LearningMode.FROZEN:
            is_adapted_alarm = not is_training and self._update_unadapted_alarm(cues, lighting)
            self.updater.observe_frame(
                cues, ratio, threshold, lighting, self._alarm.is_active, is_adapted_alarm
            )

        outputs = cues.window.outputs
        return FrameResult(
            frame=cues.frame,
            score=self._alarm.score,
            cue_ratios=cue_ratios,
            threshold_ratio=threshold.ratio,
            p_anomaly=1 - float(outputs[action.NAME][0]),
            prediction_error=cv2.norm(outputs[flow_prediction.NAME]),
            rate_per_day=threshold.estimate_rate_per_day(ratio),
            triggers=(Trigger("anomaly", "anomaly", explanation),) if self._alarm.is_active else (),
            tracks=cues.window.tracks,
        )

    def end_stream(self) -> None:
        self.updater.end_stream()
        self._started_s = math.inf
        self._alarm, self._unadapted_alarm = Alarm(), Alarm()

    def _update_alarm_track(self, explanation: Explanation | None, frame_score: float) -> None:
        """The alarm's track is the main one in its highest frame that has any."""
        if not self._alarm.is_active:
            self._alarm_track_id, self._alarm_peak_score = None, 0.0
        elif explanation and explanation.tracks and frame_score >= self._alarm_peak_score:
            self._alarm_track_id = explanation.tracks[0].track_id
            self._alarm_peak_score = frame_score

    def _expire_references(self) -> None:
        """References are recomputed often while the baseline is small, and rarely later."""
        self._frames_until_refresh -= 1
        inputs = (self.is_armed, self.alerts_per_day, self.baseline.adaptation is None)
        is_due = self._frames_until_refresh <= 0 and self._learning_mode is not LearningMode.FROZEN
        if is_due or inputs != self._reference_inputs:
            self._references.clear()
            self._reference_inputs = inputs
            interval_frames = 5 + self.baseline.observed_s / 4
            self._frames_until_refresh = min(interval_frames, MAX_REFERENCE_AGE_FRAMES)

    def _get_reference(self, lighting: Lighting, include_adaptation: bool) -> ScoringReference:
        key = (lighting, include_adaptation)
        if key not in self._references:
            self._references[key] = self.baseline.compute_reference(
                lighting, self.alerts_per_day, include_adaptation
            )
        return self._references[key]

    def _update_unadapted_alarm(self, cues: FrameCues, lighting: Lighting) -> bool:
        """Returns whether an alarm would be active without the baseline's adaptation."""
        if not self.baseline.adaptation:
            return False
        reference = self._get_reference(lighting, include_adaptation=False)
        score = max(reference.compute_ratios(cues.window).values()) / reference.threshold.ratio
        self._unadapted_alarm.update([score], cues.frame.time_s, may_begin=True)
        return self._unadapted_alarm.is_active
