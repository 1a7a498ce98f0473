"""An intruder who returns every 28 s."""

from types import SimpleNamespace

import pytest

from shiftwatch.scoring.serialization import deserialize_baseline, serialize_baseline
from shiftwatch.worker.adaptation_monitor import UNDO_PERIOD_S, AdaptationMonitor
from shiftwatch.worker.context import WorkerContext
from support.clock import FakeClock
from support.sinks import CollectingSink
from support.synthetic_frames import NEAR_CELLS, ScorerDriver


class MonitoredCamera:
    def __init__(self, baseline=None):
        self.clock, self.events, self.real_at = FakeClock(), CollectingSink(), None
        reader = SimpleNamespace(find_latest_real_event=lambda camera, kind: self.real_at)
        self.monitor = AdaptationMonitor(
            "cam", WorkerContext(self.events, reader, self.clock, None)
        )
        self.driver = ScorerDriver(baseline)
        self.baseline, self.driver.on_frame = self.driver.scorer.baseline, self._advance_clock

    def _advance_clock(self):
        self.clock.elapsed_s += 0.5
        self.monitor.update(self.driver.scorer)

    def count_alarms(self, visit_count, speed=2):
        alarm_count = 0
        for _ in range(visit_count):
            alarm_count += len(self.driver.feed_motion(8, (NEAR_CELLS, speed)))
            assert not self.driver.feed_motion(20)
        return alarm_count


@pytest.fixture
def camera():
    camera = MonitoredCamera()
    camera.driver.feed_motion(130)
    return camera


@pytest.fixture
def adapted_camera(camera):
    assert 5 <= camera.count_alarms(30) <= 20
    assert camera.count_alarms(3) == 0
    return camera


def test_adaptation_opens_one_event(adapted_camera):
    [event] = adapted_camera.events.values()
    assert (event.kind, event.label, event.ongoing) == ("offline", "adapted", True)


def test_undo_after_a_restart_restores_every_alarm(adapted_camera):
    camera = MonitoredCamera(deserialize_baseline(serialize_baseline(adapted_camera.baseline)))
    assert camera.count_alarms(3) == 0
    camera.monitor.undo_adaptation(camera.baseline)
    assert camera.count_alarms(40) == 40
    assert [event.ongoing for event in camera.events.values()] == [False]


def test_marking_an_alarm_real_afterwards_undoes_the_adaptation(adapted_camera):
    adapted_camera.real_at = adapted_camera.clock.boot_time + 250
    adapted_camera.driver.feed_motion(5)
    assert adapted_camera.count_alarms(40) == 40
    assert adapted_camera.baseline.adaptation is None


def test_marking_the_first_alarm_real_prevents_adaptation(camera):
    camera.count_alarms(1)
    camera.real_at = camera.clock.get_unix_time()
    assert camera.count_alarms(40) == 40
    assert not camera.events


def test_adaptation_becomes_permanent_after_the_undo_period(adapted_camera):
    adapted_camera.clock.elapsed_s += UNDO_PERIOD_S
    assert adapted_camera.count_alarms(3) == 0
    assert adapted_camera.baseline.adaptation is None
    assert [event.ongoing for event in adapted_camera.events.values()] == [False]


def test_repeated_marginal_alarms_do_not_raise_the_threshold_unreported():
    camera = MonitoredCamera()
    camera.driver.feed_motion(3600)
    assert camera.count_alarms(14, speed=0.17) == 14
    assert not camera.events
