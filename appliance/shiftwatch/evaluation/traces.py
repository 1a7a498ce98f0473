"""The pipeline's results for each frame of a labelled clip."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from shiftwatch.core.arrays import BoolArray, Float64Array
from shiftwatch.cues.registry import CUE_NAMES
from shiftwatch.evaluation.ground_truth import LabelledClip
from shiftwatch.features.grid import Region
from shiftwatch.scoring.alarm import Alarm
from shiftwatch.scoring.results import FrameResult


@dataclass(frozen=True)
class Trace:
    """Every array has one row per analysed frame."""

    name: str
    time_s: Float64Array
    score: Float64Array
    cues: Float64Array
    """(frames, cues): the ratio of each of CUE_NAMES, on the score's scale."""
    regularity: Float64Array
    p_anomaly: Float64Array
    error: Float64Array
    incidents: BoolArray
    """(frames, incidents): whether the frame is in that labelled incident."""
    in_event: BoolArray
    flagged: BoolArray
    """Whether the frame shows its event."""
    region_hits: list[bool]
    """For each flagged frame that has a mask: whether the reported region overlaps it."""

    @property
    def truth(self) -> BoolArray:
        return np.asarray(self.incidents.any(axis=1))

    @property
    def duration_s(self) -> float:
        return float(np.diff(self.time_s, prepend=self.time_s[0] - 0.1).clip(max=1).sum())

    def compute_score_without(self, cue_name: str) -> Float64Array:
        """Returns the score that the other cues give."""
        alarm, scores = Alarm(), []
        rows = np.delete(self.cues, CUE_NAMES.index(cue_name), axis=1).tolist()
        for cue_scores, time_s in zip(rows, self.time_s, strict=True):
            alarm.update(cue_scores, time_s, may_begin=False)
            scores.append(alarm.score)
        return np.array(scores)


def _overlaps_mask(region: Region, mask: BoolArray) -> bool:
    height, width = mask.shape
    left, top, right, bottom = np.rint(np.multiply(region, (width, height) * 2)).astype(int)
    return bool(mask[top:bottom, left:right].any())


def build_trace(clip: LabelledClip, results: Iterable[FrameResult]) -> Trace:
    masks = clip.masks() if clip.masks else ()
    value_rows, flag_rows, region_hits = [], [], []
    for result in results:
        frame, in_event = result.frame, result.event_kind in ("anomaly", "tamper")
        explanation = result.explanation if in_event else None
        cue_scores = [result.cue_ratios[name] / result.threshold_ratio for name in CUE_NAMES]
        outputs = (result.score, result.regularity, result.p_anomaly, result.prediction_error)
        value_rows.append((frame.time_s, *outputs, *cue_scores))
        in_incidents = [
            incident.contains_frames(frame.index, frame.time_s) for incident in clip.incidents
        ]
        flag_rows.append((in_event, bool(explanation), *in_incidents))
        if explanation and frame.index < len(masks) and masks[frame.index].any():
            region_hits.append(_overlaps_mask(explanation.region, masks[frame.index]))
    values, flags = np.array(value_rows), np.array(flag_rows)
    return Trace(
        name=clip.path.name,
        time_s=values[:, 0],
        score=values[:, 1],
        regularity=values[:, 2],
        p_anomaly=values[:, 3],
        error=values[:, 4],
        cues=values[:, 5:],
        in_event=flags[:, 0],
        flagged=flags[:, 1],
        incidents=flags[:, 2:],
        region_hits=region_hits,
    )
