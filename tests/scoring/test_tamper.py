"""The tamper detector over minutes and days, on frames that are not encoded."""

import av
import cv2
import numpy as np
import pytest

from shiftwatch.demo.scene import SquareScene
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.darkness import DAY_S, DarknessHistory
from shiftwatch.scoring.edge_signature import classify_tampering, compute_edge_signature
from shiftwatch.scoring.serialization import deserialize_baseline, serialize_baseline
from shiftwatch.scoring.tamper import TamperDetector
from shiftwatch.video.sampling import Frame
from support import nuisances
from support.synthetic_frames import NEAR_CELLS, ScorerDriver

HOUR_S = 3600
RNG = np.random.default_rng(0)
SQUARE = cv2.resize(SquareScene([]).render_image(0), (160, 96), interpolation=cv2.INTER_AREA)
TURNED, BLURRED, SPRAYED, BLACK = (
    nuisance(SQUARE, 60, RNG)
    for nuisance in (
        nuisances.turn_camera,
        nuisances.blur_lens,
        nuisances.spray_lens,
        nuisances.cover_lens,
    )
)
LEFT_80_PERCENT = (((0, 0), (0.8, 0), (0.8, 1), (0, 1)),)


class DetectorDriver:
    def __init__(self, baseline=None, masks=()):
        self.time_s = 0.0
        self.detector = TamperDetector(baseline or Baseline(), masks, lambda time_s: 1e9 + time_s)

    def show_image(self, image, duration_s, start_s=None):
        """Returns the labels of the triggers that were active, None included."""
        self.time_s, labels = start_s or self.time_s, set()
        luma = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        video_frame = av.VideoFrame.from_ndarray(image, "bgr24")
        for _ in range(duration_s):
            self.time_s += 1
            self.detector.check_frame(Frame(self.time_s, self.time_s, 0, luma, video_frame))
            labels.add(self.label)
        return labels

    @property
    def label(self):
        return self.detector.trigger and self.detector.trigger.explanation.reason.label

    def restart(self, masks=()):
        baseline = deserialize_baseline(serialize_baseline(self.detector.baseline))
        self.detector = DetectorDriver(baseline, masks).detector


@pytest.fixture
def driver():
    """A camera that has observed the square for 30 s."""
    scorer_driver = ScorerDriver()
    scorer_driver.feed_motion(30, (NEAR_CELLS, 1))
    driver = DetectorDriver(scorer_driver.scorer.baseline)
    assert driver.show_image(SQUARE, 30) == {None}
    return driver


@pytest.mark.parametrize("is_restarted", [False, True])
def test_large_mask_on_learnt_view_is_not_tampering_and_covering_still_is(driver, is_restarted):
    (driver.restart if is_restarted else driver.detector.set_masks)(LEFT_80_PERCENT)
    assert driver.show_image(SQUARE, 20) == {None}
    lorry = SQUARE.copy()
    lorry[:, :120] = 128
    assert driver.show_image(lorry, 20) == {None}
    assert driver.detector.is_view_usable
    assert "covered" in driver.show_image(BLACK, 6)
    driver.show_image(SQUARE, 6)
    driver.detector.set_masks(())
    assert driver.show_image(SQUARE, 20) == {None}


@pytest.mark.parametrize(
    ("image", "label", "observed_s"), [(TURNED, "moved", 0), (BLURRED, "blurred", 28)]
)
def test_changed_view_is_analysed_but_flagged_until_it_returns(driver, image, label, observed_s):
    driver.show_image(image, 6)
    assert driver.show_image(image, 200) == {label}
    assert driver.detector.is_view_usable
    assert driver.detector.baseline.observed_s == pytest.approx(observed_s, abs=1)
    driver.restart()
    assert None not in driver.show_image(image, 10)
    driver.show_image(SQUARE, 6)
    assert driver.show_image(SQUARE, 70) == {None}
    assert driver.detector.baseline.observed_s == pytest.approx(28, abs=1)


def test_second_turn_keeps_the_accepted_baseline(driver):
    driver.show_image(TURNED, 70)
    assert driver.show_image(SQUARE[::-1, ::-1].copy(), 70) == {"moved"}
    driver.show_image(SQUARE, 6)
    assert (driver.label, round(driver.detector.baseline.observed_s)) == (None, 28)


@pytest.mark.parametrize("turned_s", [10, 100])
def test_accepting_a_new_view_clears_the_trigger(driver, turned_s):
    assert not driver.detector.accept_view()
    driver.show_image(TURNED, turned_s)
    assert driver.detector.accept_view()
    assert driver.show_image(TURNED, 10) == {None}
    assert "moved" in driver.show_image(SQUARE, 6)


def test_covered_view_cannot_be_accepted_and_is_never_learnt(driver):
    driver.show_image(BLACK, 6)
    for hour in range(1, 72, 5):
        assert driver.show_image(BLACK, 10, hour * HOUR_S) == {"covered"}
    assert not driver.detector.accept_view()


def test_lights_out_alarms_once_and_is_then_a_gap_at_that_time_only(driver):
    assert "covered" in driver.show_image(BLACK, 10, 22 * HOUR_S)
    driver.show_image(SQUARE, 10, 30 * HOUR_S)
    driver.restart()

    assert driver.show_image(BLACK, 10, DAY_S + 21.5 * HOUR_S) == {None}
    assert driver.detector.is_dark
    assert driver.show_image(SQUARE, 10, DAY_S + 30 * HOUR_S) == {None}
    assert not driver.detector.is_dark

    assert "covered" in driver.show_image(BLACK, 10, 2 * DAY_S + 14 * HOUR_S)
    driver.show_image(SQUARE, 10)
    assert "covered" in driver.show_image(SPRAYED, 10, 2 * DAY_S + 23 * HOUR_S)
    driver.show_image(SQUARE, 10)
    assert driver.show_image(BLACK, 10) == {None}
    assert "covered" in driver.show_image(BLACK, 10, 3 * DAY_S + 9 * HOUR_S)


def test_slow_dusk_into_blackness_is_a_gap(driver):
    for step in range(1, 100):
        assert driver.show_image((SQUARE * 0.95**step).astype("u1"), 10) == {None}
    assert driver.detector.is_dark


def test_dark_weekend_is_expected_weekly_and_not_daily():
    history = DarknessHistory()
    history.add_period(18 * HOUR_S, 3 * DAY_S + 8 * HOUR_S)
    assert history.is_usually_dark(8.5 * DAY_S)
    assert not history.is_usually_dark(4.5 * DAY_S)
    history.remove_period_at(3 * DAY_S + 8 * HOUR_S + 4)
    assert not history.is_usually_dark(8.5 * DAY_S)


def test_infrared_lamp_that_lights_only_the_foreground_is_not_tampering():
    day_luma, no_mask = SQUARE[..., 1].copy(), np.zeros((48, 80), bool)
    rows, columns = np.indices(day_luma.shape)
    lit_luma = (day_luma * np.exp(-((rows - 50) ** 2 + (columns - 30) ** 2) / 600)).astype("u1")
    reference = compute_edge_signature(day_luma, False, no_mask)
    labels = [
        classify_tampering(reference, compute_edge_signature(lit_luma, is_night, no_mask))
        for is_night in (True, False)
    ]
    assert labels == [None, "covered"]
