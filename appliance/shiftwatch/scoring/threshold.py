"""Converts `alerts_per_day` to an alarm threshold, by fitting the tail of normal peak ratios."""

import math
from dataclasses import dataclass

from shiftwatch.cues.histogram import LogHistograms

BLOCK_S = 10.0
BLOCKS_PER_DAY = 86_400 / BLOCK_S
DEFAULT_ALERTS_PER_DAY = 10.0
HALF_WEIGHT_BLOCK_COUNT = 360
"""With this many blocks, the fit and the minimum threshold weigh the same."""
MIN_PEAK_COUNT = 30
DEFAULT_TAIL_SCALE = 0.1
MIN_LOG_QUANTILE = -0.3
"""Lower quantiles come from still blocks, which say nothing about the tail of motion."""


def compute_min_threshold(evidence_s: float, alerts_per_day: float) -> float:
    """Falls from 4 to 1.2 as `evidence_s` grows, at DEFAULT_ALERTS_PER_DAY."""
    exponent = math.log(BLOCKS_PER_DAY / alerts_per_day)
    exponent /= math.log(BLOCKS_PER_DAY / DEFAULT_ALERTS_PER_DAY)
    return float((1.2 + 42 / (15 + evidence_s)) ** exponent)


@dataclass(frozen=True)
class AlarmThreshold:
    """The cue ratio that raises an alarm, and the power law of peaks above it."""

    ratio: float
    alerts_per_day: float
    tail_scale: float
    """Peaks that are exp(tail_scale) times higher are e times rarer."""

    @property
    def outlier_cutoff(self) -> float:
        """95% of false alarms peak below this ratio. Higher peaks are left out of the fit."""
        return self.ratio * math.exp(3 * self.tail_scale)

    def estimate_rate_per_day(self, ratio: float) -> float:
        """Returns how often normal footage is expected to reach `ratio`."""
        log_rarity = math.log(max(ratio, 1e-6) / self.ratio) / self.tail_scale
        rate_per_day = self.alerts_per_day * math.exp(-min(max(log_rarity, -20), 20))
        return min(rate_per_day, BLOCKS_PER_DAY)


class ThresholdEstimator:
    """Records the peak ratio of each BLOCK_S. Unlike frames, blocks are nearly independent."""

    def __init__(self) -> None:
        self.peaks = LogHistograms(1, bin_count=700)
        self._block_s = self._block_peak = 0.0

    def add_ratio(self, ratio: float, duration_s: float, is_normal: bool) -> bool:
        """Returns whether a block ended. A block with any frame that is not normal is dropped."""
        self._block_peak = max(self._block_peak, ratio if is_normal else math.inf)
        self._block_s += duration_s
        if self._block_s < BLOCK_S:
            return False
        if self._block_peak < math.inf:
            self.peaks.add_value(0, self._block_peak, 1)
        self._block_s = self._block_peak = 0.0
        return True

    def compute_threshold(self, evidence_s: float, alerts_per_day: float) -> AlarmThreshold:
        min_log_ratio = math.log(compute_min_threshold(evidence_s, alerts_per_day))
        block_count = float(self.peaks.counts.sum())
        expected_alarm_count = block_count * alerts_per_day / BLOCKS_PER_DAY
        lower_rank = min(max(6 * expected_alarm_count, MIN_PEAK_COUNT), block_count / 2)
        if lower_rank < 3:
            return AlarmThreshold(math.exp(min_log_ratio), alerts_per_day, DEFAULT_TAIL_SCALE)
        # The slope comes from two quantiles, which a few outliers cannot move.
        upper_rank = lower_rank / 3
        upper_quantile = self._find_log_quantile(upper_rank)
        fitted_scale = (upper_quantile - self._find_log_quantile(lower_rank)) / math.log(3)
        log_rarity = math.log(upper_rank / expected_alarm_count)
        fitted_log_ratio = upper_quantile + fitted_scale * log_rarity
        fit_weight = block_count**2 / (block_count**2 + HALF_WEIGHT_BLOCK_COUNT**2)
        log_ratio = min_log_ratio + fit_weight * max(fitted_log_ratio - min_log_ratio, 0)
        tail_scale = fit_weight * fitted_scale + (1 - fit_weight) * DEFAULT_TAIL_SCALE
        return AlarmThreshold(math.exp(log_ratio), alerts_per_day, max(tail_scale, 0.03))

    def _find_log_quantile(self, rank: float) -> float:
        return max(math.log(self.peaks.find_level_exceeded_by(rank)[0]), MIN_LOG_QUANTILE)
