"""Apprise notifications, receiver filters, arming and the heartbeat."""

import base64
import email
import email.policy
import io
import json
import logging
import time
from dataclasses import replace
from email.header import decode_header, make_header
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from aiosmtpd.controller import Controller

from shiftwatch.alerts.factory import validate_receivers
from shiftwatch.config.schema import Config
from shiftwatch.core.clock import Clock
from shiftwatch.core.commands import SaveEvent
from shiftwatch.core.errors import UserError
from shiftwatch.core.records import EventRecord
from shiftwatch.daemon import heartbeat
from shiftwatch.store import arming, history
from support.alerts import count_pending, run_alerts, submit_event
from support.command import find_free_port, run_expecting_error, run_shiftwatch, wait_until
from support.receivers import WebhookReceiver
from support.store_fixtures import MARKUP

INTRUSION = {"kind": "rule", "rule": "night", "reason": "a person in gate", "objects": ("person",)}


def build_config(**alerts):
    cameras = {name: {"url": "rtsp://127.0.0.1/unused"} for name in ("porch", "yard")}
    return Config(site="home", cameras=cameras, web={"url": "https://gate.example"}, alerts=alerts)


def build_ntfy_config(server, **options):
    url = f"ntfy://127.0.0.1:{server.server_port}/t0pic?mode=private"
    return build_config(notify={"phone": {"url": url, **options}})


def test_e_mail_has_the_text_the_link_and_the_marked_frame(tmp_path):
    messages = []

    async def store_message(server, session, envelope):
        messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    server = Controller(SimpleNamespace(handle_DATA=store_message), "127.0.0.1", find_free_port())
    server.start()
    url = f"mailto://127.0.0.1:{server.port}?from=a@example.org&to=b@example.org"
    jpeg = cv2.imencode(".jpg", np.zeros((360, 640, 3), np.uint8))[1].tobytes()
    try:
        with run_alerts(tmp_path, build_config(notify={"mail": {"url": url}})) as daemon:
            submit_event(daemon, jpeg=jpeg, **INTRUSION | {"rule": MARKUP})
            wait_until(lambda: not count_pending(daemon))
    finally:
        server.stop()
    [message] = messages
    assert message["subject"].startswith("A person in gate, porch, ")
    text = message.get_body(("plain",)).get_content()
    assert "https://gate.example/events/" in text
    assert f"Rule: {MARKUP}" in text
    assert not message.get_body(("html",))
    [image] = [part for part in message.walk() if part.get_content_type() == "image/jpeg"]
    pixels = cv2.imdecode(np.frombuffer(image.get_content(), np.uint8), cv2.IMREAD_COLOR)
    assert 100 < (pixels[..., 2] > 150).sum() < 20_000


def test_cooldown_groups_one_camera_and_kind_and_counts_what_it_held_back(tmp_path):
    with (
        WebhookReceiver() as server,
        run_alerts(tmp_path, build_ntfy_config(server, cooldown_s=60)) as daemon,
    ):
        for time_s in (0, 20, 40):
            submit_event(daemon, started_s=time_s, **INTRUSION)
        submit_event(daemon, started_s=2)  # the first intrusion, as an anomaly
        submit_event(daemon, started_s=41, kind="tamper", reason="covered")
        submit_event(daemon, "yard", started_s=42, **INTRUSION)
        submit_event(daemon, started_s=70, **INTRUSION)
        wait_until(lambda: not count_pending(daemon))
    assert [headers["x-title"][:-7] for _, headers, _ in server.requests] == [
        "A person in gate, porch",
        "Covered, porch",
        "A person in gate, yard",
        "A person in gate, porch",
    ]
    texts = [str(make_header(decode_header(item[1]["x-message"]))) for item in server.requests]
    assert ["2 more since" in text for text in texts] == [False, False, False, True]
    assert all(body.startswith(b"\xff\xd8") for _, _, body in server.requests)


def test_failed_notification_waits_and_logs_no_part_of_the_url(tmp_path, monkeypatch):
    log = io.StringIO()  # caplog would also capture loggers that never reach the root logger
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(log)])
    with WebhookReceiver(503) as server, run_alerts(tmp_path, build_ntfy_config(server)) as daemon:
        submit_event(daemon)
        wait_until(lambda: "the service answered 503" in log.getvalue())
        server.status = 200
        wait_until(lambda: not count_pending(daemon))
    assert [status for status, _, _ in server.requests].count(200) == 1
    assert "t0pic" not in log.getvalue()


def test_invalid_apprise_url_is_refused_without_quoting_it():
    with pytest.raises(UserError, match="phone: url: this is not a valid Apprise URL") as error:
        validate_receivers(build_config(notify={"phone": {"url": "ntyf://t0pic"}}).alerts)
    assert "t0pic" not in str(error.value)


def test_webhook_filters_headers_and_picture(tmp_path):
    options = {"rules": "night", "objects": "person", "min_score": 2, "picture": True}
    with WebhookReceiver() as server:
        webhook = server.settings | options | {"headers": {"Authorization": "Bearer abc"}}
        with run_alerts(tmp_path, build_config(webhooks={"desk": webhook})) as daemon:
            submit_event(daemon, **INTRUSION | {"rule": "day"})
            submit_event(daemon, **INTRUSION | {"objects": ("vehicle",)})
            submit_event(daemon, objects=("person",), score=1.5)
            expected = submit_event(daemon, **INTRUSION) + submit_event(daemon, kind="tamper")
            # One event starts to match, and one stops matching, before it ends.
            for first, last in (("other", "person"), ("person", "other")):
                now_s = Clock().get_uptime_s()
                event = EventRecord("porch", "anomaly", "fast", "", now_s, now_s, score=3)
                for record in (
                    replace(event, objects=(first,)),
                    replace(event, objects=(last,), ongoing=False),
                ):
                    daemon.dispatcher.submit_commands(SaveEvent(record))
                    assert daemon.writer.wait_until_flushed(30)
                expected += [f"{event.id}-began", f"{event.id}-ended"]
            wait_until(lambda: not count_pending(daemon))
    assert server.list_accepted_ids() == expected
    _, headers, body = server.requests[0]
    assert headers["authorization"] == "Bearer abc"
    assert base64.b64decode(json.loads(body)["picture"]).startswith(b"\xff\xd8")


def test_disarming_stops_only_anomalies_and_rules_and_survives_a_restart(tmp_path):
    data = ("--data", tmp_path / "data")
    with WebhookReceiver() as server:
        config = build_config(webhooks={"desk": server.settings})
        with run_alerts(tmp_path, config) as daemon:
            daemon.writer.submit_operation(
                lambda connection: history.register_cameras(connection, config.cameras)
            )
        run_shiftwatch("disarm", *data)
        run_shiftwatch("arm", "--camera", "yard", *data)
        assert "porch: it is disarmed" in run_shiftwatch("status", *data).stdout
        assert "no camera named" in run_expecting_error("disarm", "--camera", "Yard", *data)
        assert "not a duration" in run_expecting_error("snooze", "10", *data)
        with run_alerts(tmp_path, config) as daemon:
            submit_event(daemon), submit_event(daemon, **INTRUSION)
            expected = submit_event(daemon, kind="tamper") + submit_event(daemon, "yard")
            run_shiftwatch("snooze", "1h", *data)
            submit_event(daemon, "yard")
            run_shiftwatch("arm", *data)
            expected += submit_event(daemon)
            wait_until(lambda: not count_pending(daemon))
    assert server.list_accepted_ids() == expected


def test_expiry_a_clock_step_back_and_a_damaged_file_each_arm(tmp_path, monkeypatch):
    arming.set_arming(tmp_path, None, "snoozed", 60)
    now = time.time()
    for offset_s, expected in ((30, "snoozed"), (61, "armed"), (-3600, "armed")):
        monkeypatch.setattr(arming, "time", SimpleNamespace(time=(now + offset_s).__float__))
        assert arming.get_arming(tmp_path, "porch")["arming"] == expected
    arming.set_arming(tmp_path, None, "disarmed")
    (tmp_path / arming.ARMING_FILE).write_bytes(b"\0\xff")
    assert arming.get_arming(tmp_path, "porch")["arming"] == "armed"


def test_heartbeat_is_sent_only_while_healthy(monkeypatch):
    monkeypatch.setattr(heartbeat, "INTERVAL_S", 0.01)
    with WebhookReceiver() as server:
        config = build_config(heartbeat=server.settings["url"])
        daemon = SimpleNamespace(config=config, is_healthy=False)
        with heartbeat.run_heartbeat(daemon):
            time.sleep(0.3)
            assert not server.requests
            daemon.is_healthy = True
            wait_until(lambda: len(server.requests) >= 2)
