"""Rules on video files, from the command line."""

import pytest
import yaml

from support.command import list_events, run_shiftwatch


def scan_with_rules(tmp_path, video, *options, **camera):
    config = tmp_path / "config.yaml"
    config.write_text(yaml.dump({"cameras": {"Yard": {"url": "rtsp://127.0.0.1/1", **camera}}}))
    data = tmp_path / "data"
    run_shiftwatch("scan", video, "--camera", "Yard", "--config", config, "--data", data, *options)
    return list_events(data, "--kind", "rule")


def test_schedules_follow_the_clock_of_the_file(videos, tmp_path):
    events = scan_with_rules(
        tmp_path,
        videos / "runner.mp4",
        *("--start", "2026-05-01T23:00"),
        zones={"square": [[0, 0], [1, 0], [1, 1], [0, 1]]},
        rules={
            "night": {"type": "intrusion", "zone": "square", "schedule": "22:00-06:00"},
            "day": {"type": "intrusion", "zone": "square", "schedule": "06:00-22:00"},
        },
    )
    assert {(event["rule"], event["label"], *event["zones"]) for event in events} == {
        ("night", "intrusion", "square")
    }
    assert all(event["frames"] and event["objects"] for event in events)
    assert list_events(tmp_path / "data", "--rule", "night", "--zone", "square") == events


@pytest.mark.slow
def test_a_bag_is_abandoned_only_after_its_owner_leaves(footage, tmp_path):
    rules = {"bags": {"type": "abandoned_object", "duration_s": 3}}
    [event] = scan_with_rules(tmp_path, footage / "stationary/courtyard-bag.mp4", rules=rules)
    assert event["reason"] == "an object left in view"
    assert 18 < event["start_s"] < 28
