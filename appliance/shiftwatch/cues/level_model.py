"""The model of a cue whose output is one non-negative value per cell. See docs/scoring.md."""

from dataclasses import dataclass, replace
from statistics import median_low
from typing import Self

import cv2
import numpy as np

from shiftwatch.core.arrays import Float32Array
from shiftwatch.cues.histogram import LogHistograms
from shiftwatch.cues.interface import Activity, CueWindow
from shiftwatch.features.grid import GRID_COLUMNS, GRID_ROWS, ZERO_GRID, Region, find_peak_region

BIN_COUNT = 80
_NEIGHBOURHOOD = np.ones((3, 3), np.uint8)


def compute_median_peak(stacked_outputs: Float32Array) -> float:
    """(frames, GRID_ROWS, GRID_COLUMNS) -> the lower median over frames of the maximum cell."""
    peaks: list[float] = np.maximum.reduce(stacked_outputs, axis=(1, 2)).tolist()
    return median_low(peaks)


def _has_zero_median_peak(window: CueWindow, name: str) -> bool:
    """A shortcut for a still scene, whose outputs are all the object ZERO_GRID."""
    zero_count = sum([outputs.get(name) is ZERO_GRID for outputs in window.neighbours])
    return 2 * zero_count >= len(window.neighbours)


def blend_window(window: CueWindow, name: str) -> Float32Array:
    """Adds a tenth of the window's mean to the frame's output, which may be all zeros."""
    return np.asarray(window.outputs[name] + 0.1 * window.stack_outputs(name).mean(axis=0))


@dataclass(frozen=True)
class ReferenceLevels:
    """A base class for references: subclasses add `describe_anomaly`."""

    name: str
    levels: Float32Array
    """(GRID_ROWS, GRID_COLUMNS): the highest usual output in each cell."""

    def compute_ratio(self, window: CueWindow) -> float:
        if _has_zero_median_peak(window, self.name):
            return 0.0
        return compute_median_peak(window.stack_outputs(self.name) / self.levels)

    def locate_anomaly(self, window: CueWindow) -> Region:
        return find_peak_region(blend_window(window, self.name) / self.levels)

    def merge_with(self, other: Self) -> Self:
        return replace(self, levels=np.maximum(self.levels, other.levels))


class CueHistograms:
    """A base class for models: subclasses add `compute_reference`."""

    def __init__(self, name: str, noise_floor: float) -> None:
        self._name, self._noise_floor = name, noise_floor
        self._cells = LogHistograms(GRID_ROWS * GRID_COLUMNS, BIN_COUNT)
        self._peaks = LogHistograms(1, BIN_COUNT)
        self.counts = {"cells": self._cells.counts, "peaks": self._peaks.counts}

    def add_sample(self, window: CueWindow, duration_s: float) -> None:
        if _has_zero_median_peak(window, self._name):
            self._cells.counts[:, 0] += duration_s
            self._peaks.add_value(0, 0, duration_s)
            return
        stacked_outputs = window.stack_outputs(self._name)
        peak = compute_median_peak(stacked_outputs)
        # The maximum over time gives a fast object the same weight per cell as a slow one.
        # Clipping to the median peak leaves out flashes that are too short to raise an alarm.
        dilated = cv2.dilate(stacked_outputs.max(axis=0), _NEIGHBOURHOOD)
        self._cells.add_values(np.minimum(dilated, peak).ravel(), duration_s)
        self._peaks.add_value(0, peak, duration_s)

    def compute_levels(self, activity: Activity) -> Float32Array:
        levels = self._cells.find_level_exceeded_by(activity.cell_tail_s)
        transit_levels = levels[activity.is_transit_cell]
        prior = np.quantile(transit_levels, 0.9) if transit_levels.size else self._noise_floor
        levels += np.maximum(prior - levels, 0) * activity.prior_weights
        if activity.incident_s:
            levels = np.minimum(levels, self._peaks.find_level_exceeded_by(activity.peak_tail_s))
        levels = np.maximum(levels, self._noise_floor)
        return levels.reshape(GRID_ROWS, GRID_COLUMNS).astype(np.float32)
