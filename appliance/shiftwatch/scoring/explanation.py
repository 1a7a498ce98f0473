"""Explains an anomalous frame: where the anomaly is, which objects cause it, and why."""

from collections.abc import Mapping
from dataclasses import replace

from shiftwatch.cues import speed
from shiftwatch.cues.interface import AnomalyContext, CueWindow
from shiftwatch.cues.track_model import OBJECT_NOUNS
from shiftwatch.cues.triggers import Explanation
from shiftwatch.features.boxes import compute_area, compute_intersection, get_slices, scale_box
from shiftwatch.features.grid import GRID_COLUMNS, GRID_ROWS, Region
from shiftwatch.features.tracks import Track
from shiftwatch.scoring.profile import ScoringReference

MIN_OVERLAP_FRACTION = 0.3
"""Of the smaller of a track's box and the region."""


def _find_tracks_in(region: Region, tracks: tuple[Track, ...]) -> tuple[Track, ...]:
    """Returns the track whose box is `region`, else those that overlap it, by overlap."""
    overlaps = {track: compute_intersection(track.box, region) for track in tracks}
    selected = [track for track in tracks if track.box == region] or [
        track
        for track, overlap in overlaps.items()
        if overlap > MIN_OVERLAP_FRACTION * min(compute_area(track.box), compute_area(region))
    ]
    return tuple(sorted(selected, key=overlaps.__getitem__, reverse=True))


def explain_anomaly(
    window: CueWindow,
    reference: ScoringReference,
    cue_ratios: Mapping[str, float],
    action_classes: tuple[str, ...],
) -> Explanation:
    leading_cue = max(cue_ratios, key=cue_ratios.__getitem__)
    region = reference.cues[leading_cue].locate_anomaly(window)
    tracks = _find_tracks_in(region, window.tracks)
    context = AnomalyContext(window, cue_ratios, region, action_classes)
    reasons = ((cue, cue.describe_anomaly(context)) for cue in reference.cues.values())
    cue, reason = next((cue, reason) for cue, reason in reasons if reason)
    if reason.priority:  # the reason is about particular objects, so the region shows those
        region = cue.locate_anomaly(window)
        tracks = _find_tracks_in(region, window.tracks)
    elif tracks and tracks[0].object_class != "other":
        reason = replace(reason, text=f"{OBJECT_NOUNS[tracks[0].object_class]}, {reason.text}")
    cells = get_slices(scale_box(region, GRID_COLUMNS, GRID_ROWS), margin=1)
    peak_speed = float(window.outputs[speed.NAME][cells].max(initial=0))
    return Explanation(reason, region, tracks, peak_speed=peak_speed)
