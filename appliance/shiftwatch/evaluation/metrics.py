"""The metrics that `evaluate` reports. A metric that is undefined for the footage is None."""

from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any

import numpy as np
from scipy.signal import savgol_filter
from sklearn.metrics import auc, roc_curve

from shiftwatch.core.arrays import BoolArray, Float64Array
from shiftwatch.cues.registry import CUE_NAMES
from shiftwatch.evaluation.traces import Trace

SMOOTHING_FRAMES = 15


def compute_roc(truth: BoolArray, scores: Float64Array) -> tuple[Float64Array, Float64Array] | None:
    """Return false and true positive rates per distinct score; None if `truth` has one class."""
    if truth.all() or not truth.any():
        return None
    false_positive_rate, true_positive_rate, _ = roc_curve(truth, scores, drop_intermediate=False)
    return false_positive_rate, true_positive_rate


def compute_auc_and_eer(truth: BoolArray, scores: Float64Array) -> dict[str, float | None]:
    if not (curve := compute_roc(truth, scores)):
        return {"auc": None, "eer": None}
    false_positive_rate, true_positive_rate = curve
    # The EER is the false positive rate at which it equals the miss rate, 1 - true positive rate.
    eer = np.interp(1, false_positive_rate + true_positive_rate, false_positive_rate)
    return {"auc": float(auc(false_positive_rate, true_positive_rate)), "eer": float(eer)}


def apply_paper_protocol(scores: Float64Array) -> Float64Array:
    """Min-max normalize (Ravi and Karray, Eq. 4) and smooth. Both steps use future frames."""
    scaled = (scores - scores.min()) / (np.ptp(scores) or 1)
    if len(scaled) < SMOOTHING_FRAMES:
        return np.asarray(scaled)
    return np.asarray(savgol_filter(scaled, SMOOTHING_FRAMES, polyorder=1))


def find_runs(flags: BoolArray) -> list[slice]:
    """Return a slice for each run of consecutive true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return [slice(start, stop) for start, stop in edges]


def _compute_fraction(numerator: float | np.int64, denominator: float | np.int64) -> float | None:
    return float(numerator / denominator) if denominator else None


def _compute_event_metrics(traces: Sequence[Trace], delay_frames: int) -> dict[str, Any]:
    delays_s = []
    incident_count = 0
    false_alarm_count = 0
    for trace in traces:
        for incident in filter(np.any, trace.incidents.T):
            incident_count += 1
            if (flagged_indices := np.flatnonzero(incident & trace.flagged)).size:
                # A frame's result is available `delay_frames` after the frame.
                commit_index = min(int(flagged_indices[0]) + delay_frames, len(incident) - 1)
                delays_s.append(trace.time_s[commit_index] - trace.time_s[incident.argmax()])
        false_alarm_count += sum(
            not (trace.truth & trace.flagged)[run].any() for run in find_runs(trace.in_event)
        )
    normal_hours = sum(trace.duration_s * (1 - trace.truth.mean()) for trace in traces) / 3600
    return {
        "incidents": incident_count,
        "caught": len(delays_s),
        "median_delay_s": float(np.median(delays_s)) if delays_s else None,
        "false_alarms": false_alarm_count,
        "normal_hours": float(normal_hours),
        "false_alarms_per_hour": _compute_fraction(false_alarm_count, normal_hours),
    }


def compute_metrics(traces: Sequence[Trace], delay_frames: int) -> dict[str, Any]:
    truth = np.concatenate([trace.truth for trace in traces])
    flagged = np.concatenate([trace.flagged for trace in traces])

    def compute_protocol_metrics(get_scores: Callable[[Trace], Float64Array]) -> dict[str, Any]:
        scores = [get_scores(trace) for trace in traces]
        return {
            "live": compute_auc_and_eer(truth, np.concatenate(scores)),
            "paper": compute_auc_and_eer(
                truth, np.concatenate([apply_paper_protocol(values) for values in scores])
            ),
        }

    true_positive_count = (truth & flagged).sum()
    region_hits = [hit for trace in traces for hit in trace.region_hits]
    return {
        "clips": len(traces),
        "frames": len(truth),
        "anomalous_frames": int(truth.sum()),
        "scores": {
            "score": compute_protocol_metrics(lambda trace: trace.score),
            "regularity": compute_protocol_metrics(lambda trace: -trace.regularity),
            "error": compute_protocol_metrics(lambda trace: trace.error),
            "p_anomaly": compute_protocol_metrics(lambda trace: trace.p_anomaly),
        }
        | {
            f"without_{cue}": compute_protocol_metrics(methodcaller("compute_score_without", cue))
            for cue in CUE_NAMES
        },
        "precision": _compute_fraction(true_positive_count, flagged.sum()),
        "recall": _compute_fraction(true_positive_count, truth.sum()),
        "f1": _compute_fraction(2 * true_positive_count, flagged.sum() + truth.sum()),
        "normal_time_flagged": _compute_fraction((flagged & ~truth).sum(), (~truth).sum()),
        **_compute_event_metrics(traces, delay_frames),
        "region_hit_rate": _compute_fraction(sum(region_hits), len(region_hits)),
    }
