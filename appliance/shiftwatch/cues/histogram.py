"""Weighted histograms with logarithmic bins, which keep a baseline's memory use constant."""

import math

import numpy as np
from numpy.typing import ArrayLike

from shiftwatch.core.arrays import Float64Array

MIN_VALUE, MAX_VALUE = 0.04, 40.0


class LogHistograms:
    """Independent histograms. Values outside MIN_VALUE..MAX_VALUE count in the end bins."""

    def __init__(self, histogram_count: int, bin_count: int) -> None:
        self.counts: Float64Array = np.zeros((histogram_count, bin_count))
        self._rows = np.arange(histogram_count)
        self._bins_per_log_unit = bin_count / math.log(MAX_VALUE / MIN_VALUE)

    def add_values(self, values: ArrayLike, weight: float) -> None:
        """`values` has one value for each histogram."""
        bins = np.minimum(self._to_bin_position(values).astype(np.intp), self.counts.shape[1] - 1)
        self.counts[self._rows, bins] += weight

    def add_value(self, histogram_index: int, value: float, weight: float) -> None:
        position = math.log(max(value, MIN_VALUE) / MIN_VALUE) * self._bins_per_log_unit
        self.counts[histogram_index, min(int(position), self.counts.shape[1] - 1)] += weight

    def compute_weight_above(self, levels: ArrayLike) -> Float64Array:
        upper_edges = np.arange(1, self.counts.shape[1] + 1)
        fractions = np.clip(upper_edges - self._to_bin_position(levels).reshape(-1, 1), 0, 1)
        return np.asarray((self.counts * fractions).sum(axis=1))

    def find_level_exceeded_by(self, weights: ArrayLike) -> Float64Array:
        """Returns the value above which `weights` lies, or MIN_VALUE if the total is less."""
        tail_weights = np.broadcast_to(weights, len(self.counts))
        cumulative = np.cumsum(self.counts[:, ::-1], axis=1)[:, ::-1]
        bins = np.maximum((cumulative >= tail_weights[:, None]).sum(axis=1) - 1, 0)
        excess = cumulative[self._rows, bins] - tail_weights
        bin_fractions = np.clip(excess / np.maximum(self.counts[self._rows, bins], 1e-9), 0, 1)
        return np.asarray(MIN_VALUE * np.exp((bins + bin_fractions) / self._bins_per_log_unit))

    def _to_bin_position(self, values: ArrayLike) -> Float64Array:
        logarithms = np.log(np.maximum(values, MIN_VALUE) / MIN_VALUE)
        return np.asarray(logarithms * self._bins_per_log_unit)
