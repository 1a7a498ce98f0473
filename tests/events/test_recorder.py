import av
from hypothesis import given
from hypothesis import strategies as st

from shiftwatch.cues.interface import Reason
from shiftwatch.cues.triggers import Explanation, Trigger
from shiftwatch.events.recorder import EventRecorder
from shiftwatch.features.grid import FULL_FRAME
from shiftwatch.scoring.results import FrameResult
from shiftwatch.video.sampling import Frame
from support.sinks import CollectingSink

IMAGE = av.VideoFrame(16, 16, "yuv420p")


def record_frames(frames):
    """Each frame is its score and a mapping from trigger key to reason."""
    events = CollectingSink()
    recorder = EventRecorder("cam", events, None, lambda: None)
    for index, (score, reasons) in enumerate(frames):
        triggers = tuple(
            Trigger(key, "anomaly", Explanation(reason, FULL_FRAME))
            for key, reason in reasons.items()
        )
        frame = Frame(index, index, index, None, IMAGE)
        recorder.record_result(FrameResult(frame, score, {}, 1, 0, 0, 1, triggers))
    recorder.close()
    return list(events.values())


@given(st.lists(st.sets(st.sampled_from("abc")), max_size=30))
def test_overlapping_triggers_give_one_event_per_run_of_each_key(active_keys):
    events = record_frames((1, {key: Reason(key, "") for key in keys}) for keys in active_keys)
    covered = [
        (index, event.label)
        for event in events
        for index in range(int(event.started_s), event.ended_s + 1)
    ]
    assert sorted(covered) == sorted((i, key) for i, keys in enumerate(active_keys) for key in keys)
    run_starts = (keys - before for before, keys in zip([set(), *active_keys], active_keys))  # noqa: B905
    assert len(events) == sum(map(len, run_starts))
    assert not any(event.ongoing for event in events)


def test_event_keeps_the_reason_of_highest_priority_and_the_highest_score():
    fast, fight = {"a": Reason("fast", "")}, {"a": Reason("fight", "", priority=2)}
    [event] = record_frames([(2, fast), (1, fight), (5, fast)])
    assert (event.label, event.score) == ("fight", 5)
