"""Errors in zones, lines and rules name their line and their cause."""

import pytest

from shiftwatch.config.loading import load_config
from shiftwatch.core.errors import UserError

TEMPLATE = """cameras:
  Yard:
    url: rtsp://192.0.2.10/stream2
    zones:
      gate: {zone}
    lines:
      fence: {line}
    rules:
      first: {{type: fall}}
      second: {rule}
"""
DEFAULTS = {
    "zone": "[[0, 0.5], [1, 0.5], [1, 1]]",
    "line": "[[0.5, 0], [0.5, 1]]",
    "rule": "{type: intrusion, zone: gate, objects: person, schedule: [22:00-06:00]}",
}


def load_camera(tmp_path, **changes):
    (tmp_path / "config.yaml").write_text(TEMPLATE.format(**DEFAULTS | changes))
    return load_config(tmp_path / "config.yaml").cameras["Yard"]


def test_rule_is_read_as_typed(tmp_path):
    rule = load_camera(tmp_path).rules["second"]
    assert (rule.zone, rule.objects, rule.schedule) == ("gate", ("person",), ("22:00-06:00",))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rule": "{type: intrusion, zone: Gate}"}, "line 10.*no such zone. Its zones: gate"),
        ({"rule": "{type: intruder}"}, "line 10.*'intrusion'"),
        ({"rule": "{zone: gate}"}, "line 10.*'type' is missing"),
        ({"rule": "{type: intrusion, objects: [car]}"}, "line 10.*'vehicle'"),
        ({"rule": "{type: intrusion, duration_s: 5}"}, "line 10.*duration_s.*does not apply"),
        ({"rule": "{type: loitering, duration: 5}"}, "line 10.*Did you mean 'duration_s'"),
        ({"rule": "{type: line_crossing}"}, "line 10.*needs a `line`"),
        ({"rule": "{type: line_crossing, line: fence, direction: up}"}, "line 10.*is vertical"),
        ({"rule": "{type: fall, schedule: night}"}, "line 10.*day is misspelt"),
        ({"zone": "[[0, 0], [640, 0], [640, 360]]"}, "line 5.*from 0 to 1"),
        ({"zone": "[[0, 0], [0.5, 0.5], [1, 1]]"}, "line 5.*on one line"),
        ({"zone": "{x: 1}"}, "line 5.*points as"),
        ({"line": "[[0.5, 0]]"}, "line 7.*points as"),
        ({"line": "[[0.5, 0], [0.5, 0]]"}, "line 7.*must differ"),
    ],
)
def test_bad_rule_is_refused_with_its_line(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        load_camera(tmp_path, **changes)
