"""The daily summary, and Home Assistant's arming switch and occupancy sensors."""

import json
import time
from datetime import datetime

import pytest
from paho.mqtt import publish

from shiftwatch.config.schema import Config
from shiftwatch.store.arming import get_arming
from support.alerts import count_pending, run_alerts, submit_event
from support.command import wait_until
from support.receivers import LOGIN, Broker, WebhookReceiver

CAMERAS = {"porch": {"url": "rtsp://127.0.0.1/unused", "zones": {"gate": [[0, 0], [1, 0], [1, 1]]}}}


def test_summary_is_sent_once_when_its_time_passes(tmp_path):
    due_at = (time.time() // 60 + 2) * 60
    with WebhookReceiver() as server:
        receiver = {
            "url": f"ntfy://127.0.0.1:{server.server_port}/t0pic?mode=private",
            "kinds": "tamper",
            "summary_at": f"{datetime.fromtimestamp(due_at).astimezone():%H:%M}",
        }
        config = Config(site="home", cameras=CAMERAS, alerts={"notify": {"phone": receiver}})
        with run_alerts(tmp_path, config) as daemon:
            submit_event(daemon), submit_event(daemon)
            for offset_s in (-2, -1, 0, 1, 60):
                daemon.dispatcher.enqueue_due_summaries(due_at + offset_s)
            assert daemon.writer.wait_until_flushed(30)
            wait_until(lambda: not count_pending(daemon))
    [message] = [json.loads(body) for _, _, body in server.requests]
    assert message["title"] == "home: 2 event(s) in the last 24 hours"
    assert "porch, events: 2 anomaly" in message["message"]


@pytest.mark.parametrize("has_switch", [True, False])
def test_occupancy_is_published_and_the_switch_is_opt_in(tmp_path, has_switch):
    with Broker(tmp_path) as broker, broker.subscribe_all() as messages:
        mqtt = broker.settings | ({"arming_switch": True} if has_switch else {})
        config = Config(site="home", cameras=CAMERAS, alerts={"mqtt": mqtt})
        with run_alerts(tmp_path, config) as daemon:

            def is_published(count, expected):
                status = {"name": "porch", "arming": "armed", "zones": {"gate": count}}
                daemon.dispatcher.publish_statuses(lambda: [status])
                return dict(messages).get("shiftwatch/home/porch/zone/gate") == expected

            wait_until(lambda: is_published(2, b"ON"))
            command_topic = "shiftwatch/home/porch/armed/set"
            publish.single(
                command_topic, "OFF", 1, hostname="127.0.0.1", port=broker.port, auth=dict(LOGIN)
            )
            wait_until(lambda: is_published(0, b"OFF"))
            expected = "disarmed" if has_switch else "armed"
            wait_until(lambda: get_arming(tmp_path / "data", "porch")["arming"] == expected)
            assert any("/switch/" in topic for topic, _ in messages) == has_switch
