"""The baseline, its updates and the alarm, on synthetic cue outputs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftwatch.core.errors import UserError
from shiftwatch.cues.interface import DECAY_TIME_CONSTANT_S
from shiftwatch.scoring.alarm import MAX_EVENT_S, Alarm
from shiftwatch.scoring.scorer import LearningMode
from shiftwatch.scoring.serialization import deserialize_baseline, serialize_baseline
from support.synthetic_frames import FAR_CELLS, NEAR_CELLS, ScorerDriver


def test_it_is_armed_after_ten_seconds_with_a_margin_that_narrows():
    assert not ScorerDriver().feed_motion(9, (NEAR_CELLS, 9))
    young, settled = ScorerDriver(), ScorerDriver()
    young.feed_motion(11, (NEAR_CELLS, 1))
    settled.feed_motion(130, (NEAR_CELLS, 1))
    assert not young.feed_motion(1, (NEAR_CELLS, 1.8))
    assert young.feed_motion(1, (NEAR_CELLS, 6))
    [result] = settled.feed_motion(1, (NEAR_CELLS, 1.8))
    assert result.explanation.reason.text == "faster than anything usual here"
    assert result.explanation.region == (0.1, 0.75, 0.9, 11 / 12)


def test_each_cell_has_its_own_reference_level():
    driver = ScorerDriver()
    assert not driver.feed_motion(130, (NEAR_CELLS, 3), (FAR_CELLS, 0.5))
    assert driver.feed_motion(2, (FAR_CELLS, 2))


def test_an_empty_scene_raises_nothing_until_someone_enters():
    driver = ScorerDriver()
    assert not driver.feed_motion(600)
    [result] = driver.feed_motion(3, (NEAR_CELLS, 0.5))
    assert result.explanation.reason.label == "presence"


def test_an_incident_is_not_absorbed():
    driver = ScorerDriver()
    driver.feed_motion(150, (NEAR_CELLS, 1))
    for _ in range(4):
        assert len(driver.feed_motion(30, (NEAR_CELLS, 2.5))) == 1
        assert not driver.feed_motion(20, (NEAR_CELLS, 1))


def test_continuous_alarm_leads_to_adaptation():
    driver = ScorerDriver()
    driver.feed_motion(150)
    assert 1 <= len(driver.feed_motion(900, (NEAR_CELLS, 2))) <= 5
    assert not driver.in_event


def test_slow_change_is_followed():
    driver = ScorerDriver()
    assert not any(driver.feed_motion(60, (NEAR_CELLS, 1.08**step)) for step in range(15))


def test_old_counts_decay_and_memory_is_bounded():
    driver = ScorerDriver()
    driver.feed_motion(60, (NEAR_CELLS, 3))
    baseline = driver.scorer.baseline
    baseline.profiles["day"].apply_decay(8 * DECAY_TIME_CONSTANT_S)
    driver = ScorerDriver(baseline, LearningMode.TRAINING)
    driver.feed_motion(130, (NEAR_CELLS, 1))
    assert ScorerDriver(baseline, LearningMode.FROZEN).feed_motion(2, (NEAR_CELLS, 3))
    assert len(serialize_baseline(baseline)) < 20_000


def test_day_and_night_are_kept_apart():
    driver = ScorerDriver()
    driver.feed_motion(130, (NEAR_CELLS, 1))
    assert not driver.feed_motion(3, (NEAR_CELLS, 1), lighting="night"), (
        "dusk falls back on the day"
    )
    driver = ScorerDriver(driver.scorer.baseline)
    driver.scorer.baseline.profiles["night"].apply_decay(20 * DECAY_TIME_CONSTANT_S)
    driver.feed_motion(200, lighting="night")
    assert not driver.feed_motion(3, (NEAR_CELLS, 1))
    assert driver.feed_motion(3, (NEAR_CELLS, 1), lighting="night")


def test_a_fight_is_named_unless_this_view_always_looks_like_one():
    street, gym = ScorerDriver(), ScorerDriver()
    street.feed_motion(130, (NEAR_CELLS, 1))
    gym.feed_motion(130, (NEAR_CELLS, 1), p_fight=0.98)
    [result] = street.feed_motion(2, (NEAR_CELLS, 1), p_fight=0.98)
    assert result.explanation.reason.text == "looks like a fight"
    assert not gym.feed_motion(2, (NEAR_CELLS, 1), p_fight=0.98)


def test_a_stored_baseline_scores_the_same():
    driver = ScorerDriver()
    driver.feed_motion(130, (NEAR_CELLS, 1))
    stored = serialize_baseline(driver.scorer.baseline)
    before, after = (
        ScorerDriver(baseline, LearningMode.FROZEN).feed_motion(2, (NEAR_CELLS, 3))[0].score
        for baseline in (driver.scorer.baseline, deserialize_baseline(stored))
    )
    assert before == pytest.approx(after)
    with pytest.raises(UserError, match="damaged"):
        deserialize_baseline(stored[:100])


@given(st.lists(st.lists(st.floats(0, 2), min_size=1, max_size=4), max_size=200))
def test_events_begin_only_at_the_alarm_level_and_are_bounded(frames):
    alarm = Alarm()
    for time_s, cue_scores in enumerate(frames):
        alarm.update(cue_scores, time_s, may_begin=True)
        score = max(cue_scores)
        assert alarm.score >= score
        assert (alarm.score >= 1) == (score >= 1)
        assert alarm.started_s != time_s or score >= 1
        assert alarm.started_s is None or time_s - alarm.started_s <= MAX_EVENT_S
