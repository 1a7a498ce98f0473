"""Every cue that contributes to the score."""

from shiftwatch.cues import (
    action,
    direction,
    dwell,
    flow_prediction,
    object_class,
    object_size,
    presence,
    relative_speed,
    speed,
    time_of_day,
)

CUE_SPECS = (
    action.SPEC,
    dwell.SPEC,
    object_class.SPEC,
    presence.SPEC,
    time_of_day.SPEC,
    direction.SPEC,
    object_size.SPEC,
    relative_speed.SPEC,
    speed.SPEC,
    flow_prediction.SPEC,
)
"""In the order in which they are asked to describe an anomaly. The last always does."""
CUE_NAMES = tuple(spec.name for spec in CUE_SPECS)
