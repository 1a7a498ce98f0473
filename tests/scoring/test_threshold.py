"""Calibration of the false alarm rate."""

import numpy as np
import pytest

from shiftwatch.scoring.threshold import BLOCK_S, BLOCKS_PER_DAY, ThresholdEstimator


def simulate_block_peaks(rng, shape, days):
    """Block peaks of once-a-second scores that are correlated and follow the time of day."""
    seconds = days * 86_400
    kernel = 0.8 ** np.arange(40)
    noise = np.convolve(rng.standard_normal(seconds), kernel / np.linalg.norm(kernel), "same")
    busy = 0.75 + 0.25 * np.sin(np.arange(seconds) * 2 * np.pi / 86_400)
    return (busy * shape(noise)).reshape(-1, int(BLOCK_S)).max(axis=1)


@pytest.mark.parametrize("alerts_per_day", [2, 10, 50])
@pytest.mark.parametrize(
    "shape",
    [lambda z: 1 + 0.3 * z, lambda z: np.exp(0.3 * z), lambda z: np.exp(0.1 * z * z)],
    ids=["light tail", "log-normal", "power law"],
)
def test_the_false_alarm_rate_is_the_one_asked_for(shape, alerts_per_day):
    estimator, alarms, hour = ThresholdEstimator(), [], int(BLOCKS_PER_DAY / 24)
    peaks = simulate_block_peaks(np.random.default_rng(alerts_per_day), shape, 21)
    for index, hourly in enumerate(peaks.reshape(-1, hour)):
        threshold = estimator.compute_threshold(index * 3600, alerts_per_day)
        over = hourly >= threshold.ratio
        alarms.append(np.count_nonzero(over & ~np.roll(over, 1)))
        for peak in hourly:
            estimator.add_ratio(peak, BLOCK_S, is_normal=peak <= threshold.outlier_cutoff)
    print("alarms a day:", sum(alarms[7 * 24 :]) / 14)
    assert alerts_per_day / 2 < sum(alarms[7 * 24 :]) / 14 < alerts_per_day * 1.5
