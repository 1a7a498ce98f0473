import base64
import hmac
import json
import sqlite3
import subprocess
import time
from contextlib import closing
from email.utils import formatdate

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftwatch.alerts import dispatcher, sender
from shiftwatch.alerts.channel import DeliveryError
from shiftwatch.alerts.factory import open_channel
from shiftwatch.alerts.topics import slugify_name
from shiftwatch.alerts.webhook import parse_retry_after
from shiftwatch.config.alerts import MqttConfig, WebhookConfig
from shiftwatch.config.loading import load_config
from shiftwatch.config.schema import Config
from shiftwatch.config.stored import StoredSettings, resolve_config
from shiftwatch.core.errors import UserError
from shiftwatch.store import outbox
from shiftwatch.web.certificate import ensure_self_signed_certificate
from support.alerts import count_pending, run_alerts, submit_event
from support.camera import FakeCamera
from support.command import (
    require_program,
    run_expecting_error,
    run_shiftwatch,
    start_daemon,
    wait_until,
)
from support.receivers import SECRET, Broker, WebhookReceiver
from support.store_fixtures import render_jpeg


@pytest.fixture(autouse=True)
def _shorten_retry_delays(monkeypatch):
    monkeypatch.setattr(sender, "MIN_RETRY_DELAY_S", 0.02)
    monkeypatch.setattr(sender, "MAX_RETRY_DELAY_S", 0.1)


def build_config(cameras=("porch",), mqtt=None, **webhooks):
    return Config(
        site="home",
        cameras={name: {"url": "rtsp://127.0.0.1/unused"} for name in cameras},
        web={"url": "https://gate.example"},
        alerts={"webhooks": webhooks, "mqtt": mqtt},
    )


def test_webhook_is_signed_and_a_hung_one_blocks_no_other(tmp_path):
    with WebhookReceiver() as good, WebhookReceiver(None) as hung:
        filtered = good.settings | {"cameras": "porch", "kinds": "anomaly"}
        with run_alerts(tmp_path, build_config(hung=hung.settings, good=filtered)) as daemon:
            submit_event(daemon, "yard"), submit_event(daemon, kind="tamper")
            expected = submit_event(daemon)
            wait_until(lambda: count_pending(daemon) == {"hung": 6})
    assert good.list_accepted_ids() == expected
    _, headers, body = good.requests[0]
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    signature = hmac.digest(base64.b64decode(SECRET[6:]), signed, "sha256")
    assert headers["webhook-signature"] == "v1," + base64.b64encode(signature).decode()
    message = json.loads(body)
    assert (message["type"], message["data"]["frames"]) == ("event.began", 1)
    assert message["data"]["url"] == f"https://gate.example/events/{message['data']['id']}"


def test_alerts_survive_an_outage_and_a_crash_in_order(tmp_path, caplog):
    with WebhookReceiver(503) as webhook:
        with run_alerts(tmp_path, build_config(webhook=webhook.settings)) as daemon:
            expected = submit_event(daemon) + submit_event(daemon) + submit_event(daemon, end=False)
            wait_until(lambda: len(webhook.requests) >= 3)
        assert {headers["webhook-id"] for _, headers, _ in webhook.requests} == {expected[0]}
        assert caplog.text.count("answered 503") == 1
        assert "t0ken" not in caplog.text
        with run_alerts(tmp_path, build_config(webhook=webhook.settings)) as daemon:
            expected += submit_event(daemon)
            webhook.status = 200
            wait_until(lambda: not count_pending(daemon))
        assert list(dict.fromkeys(webhook.list_accepted_ids())) == expected


def test_rolled_back_event_leaves_no_outbox_message(tmp_path):
    with (
        WebhookReceiver() as webhook,
        run_alerts(tmp_path, build_config(webhook=webhook.settings)) as daemon,
    ):
        daemon.writer.hooks.append(lambda *_: 1 / 0)
        submit_event(daemon)
        daemon.writer.hooks.pop()
        expected = submit_event(daemon)
        wait_until(lambda: not count_pending(daemon))
        assert webhook.list_accepted_ids() == expected


def test_the_outbox_is_bounded_and_a_rejected_message_blocks_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_PENDING_MESSAGES", 3)
    with WebhookReceiver(503) as unavailable, WebhookReceiver(400) as rejecting:
        with run_alerts(
            tmp_path, build_config(a=unavailable.settings, b=rejecting.settings)
        ) as daemon:
            expected = submit_event(daemon) + submit_event(daemon) + submit_event(daemon)
            wait_until(lambda: count_pending(daemon) == {"a": 3})
            rejecting.status = 200
            daemon.dispatcher.apply_config(build_config(a=rejecting.settings))
            wait_until(lambda: not count_pending(daemon))
        assert rejecting.list_accepted_ids() == expected[-3:]


def list_message_ids(messages):
    ids = (json.loads(body)["id"] for topic, body in messages if topic == "shiftwatch/home/events")
    return list(dict.fromkeys(ids))


def test_discovery_publishes_cameras_and_removes_stale_ones(tmp_path):
    name = "Back Porch/#+"
    with Broker(tmp_path) as broker, broker.subscribe_all() as messages:
        with run_alerts(tmp_path, build_config([name, "old"], broker.settings)) as daemon:
            began, _ = submit_event(daemon, name, end=False)
            wait_until(lambda: list_message_ids(messages) == [began])
            latest = dict(messages)
            entities = [
                json.loads(body) for topic, body in latest.items() if topic.endswith("/config")
            ]
            assert len({entity["unique_id"] for entity in entities}) == 12
            camera_entities = {
                entity["name"]: entity for entity in entities if entity["device"]["name"] == name
            }
            states = [
                latest[camera_entities[kind]["state_topic"]]
                for kind in ("Anomaly", "Rule", "Tamper", "Offline")
            ]
            assert states == [b"ON", b"OFF", b"OFF", b"OFF"]
            assert latest[camera_entities["Snapshot"]["image_topic"]] == render_jpeg(0)
            assert (
                json.loads(latest[camera_entities["Anomaly"]["json_attributes_topic"]])["camera"]
                == name
            )
            availability = camera_entities["Anomaly"]["availability_topic"]
            assert latest[availability] == b"online"

            daemon.dispatcher.apply_config(build_config([name], broker.settings))
            wait_until(lambda: sum(not body for _, body in messages) == 7)
            cleared_topics = {topic for topic, body in messages if not body}
            assert "shiftwatch/home/old/snapshot" in cleared_topics
            assert all("/old" in topic for topic in cleared_topics)
            assert dict(messages)[camera_entities["Anomaly"]["state_topic"]] == b"ON"
        wait_until(lambda: dict(messages)[availability] == b"offline")


def test_mqtt_delivers_pending_messages_after_a_broker_outage(tmp_path):
    broker = Broker(tmp_path)
    with run_alerts(tmp_path, build_config(mqtt=broker.settings)) as daemon:
        with broker, broker.subscribe_all() as messages:
            first = submit_event(daemon)
            wait_until(lambda: list_message_ids(messages) == first and not count_pending(daemon))
        missed = submit_event(daemon) + submit_event(daemon)
        assert count_pending(daemon) == {"mqtt": 4}
        with broker, broker.subscribe_all() as messages:
            wait_until(lambda: list_message_ids(messages)[-4:] == missed, 60)


def test_mqtt_over_tls_checks_the_certificate(tmp_path):
    tls = ensure_self_signed_certificate(tmp_path, ["127.0.0.1"])
    body = json.dumps({"id": "x", "data": {"camera": "", "kind": ""}})
    with Broker(tmp_path, tls) as broker, broker.subscribe_all() as messages:
        settings = broker.settings | {"port": broker.tls_port}
        untrusting = open_channel(MqttConfig(**settings, tls=True), "home")
        trusting = open_channel(MqttConfig(**settings, ca_file=tls[0]), "home")
        with pytest.raises(DeliveryError, match="tls"):
            untrusting.send_message(body, None)
        trusting.send_message(body, None)
        untrusting.close(), trusting.close()
        wait_until(lambda: list_message_ids(messages) == ["x"])


def test_alerts_test_command_reports_each_receiver(tmp_path):
    with WebhookReceiver() as good, WebhookReceiver(404) as bad, Broker(tmp_path) as broker:
        hooks = {"good": good.settings, "bad": bad.settings}
        mqtt = broker.settings | {"password": "wr0ng password"}
        (tmp_path / "c.yaml").write_text(json.dumps({"alerts": {"webhooks": hooks, "mqtt": mqtt}}))
        result = run_shiftwatch("alerts", "test", "--config", tmp_path / "c.yaml", code=2)
    assert result.stdout.splitlines() == [
        "good: delivered",
        "bad: it answered 404 Not Found",
        "mqtt: the broker refused the connection: Not authorized",
    ]
    assert json.loads(good.requests[0][2])["data"]["label"] == "test"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("webhooks: {a: {url: 'https://a.example', secret: hunter2}}", "too short"),
        (f"webhooks: {{a: {{url: 'ftp://hunter2', secret: {SECRET}}}}}", "starts with https"),
        (f"webhooks: {{a: {{url: 'http://u:hunter2/x', secret: {SECRET}}}}}", "starts with https"),
        ("mqtt: {host: 'mqtt://u:hunter2@b'}", "host name or an address alone"),
        ("mqtt: {host: b, topic: 'a/#'}", "cannot be empty, or contain"),
        ("mqtt: {host: b, pasword: hunter2}", "Did you mean 'password'"),
    ],
)
def test_invalid_receiver_settings_are_reported(tmp_path, text, cause):
    (tmp_path / "c.yaml").write_text(f"alerts:\n  {text}")
    with pytest.raises(UserError, match=f"line 2.*{cause}") as error:
        load_config(tmp_path / "c.yaml")
    assert "hunter2" not in str(error.value)


@given(st.text(min_size=1), st.text(min_size=1))
def test_slug_is_one_unique_topic_level(one, other):
    assert set(slugify_name(one)) <= set("abcdefghijklmnopqrstuvwxyz0123456789_-")
    assert (slugify_name(one) == slugify_name(other)) == (one == other)


@pytest.mark.slow
def test_live_event_is_sent_and_its_end_survives_a_kill(data, tmp_path, anomaly_recording):
    with (
        FakeCamera(anomaly_recording) as camera,
        WebhookReceiver() as webhook,
        Broker(tmp_path) as broker,
        broker.subscribe_all() as messages,
    ):
        receivers = {"webhooks": {"webhook": webhook.settings}, "mqtt": broker.settings}
        settings = {"site": "home", "cameras": {"Square": {"url": camera.url}}, "alerts": receivers}
        (config := tmp_path / "c.yaml").write_text(json.dumps(settings))
        with start_daemon(data, "--config", config):
            began = wait_until(webhook.list_accepted_ids, 90)[0]
            wait_until(lambda: list_message_ids(messages))
        wait_until(lambda: dict(messages)["shiftwatch/home/availability"] == b"offline")
        camera.behaviour = "gone"
        with start_daemon(data, "--config", config) as daemon:
            ended = began.replace("began", "ended")
            wait_until(
                lambda: (
                    ended in webhook.list_accepted_ids() and ended in list_message_ids(messages)
                ),
                60,
            )
            wait_until(lambda: daemon.get_camera_status()["state"])
            daemon.stop()
        assert dict(messages)[f"shiftwatch/home/{slugify_name('Square')}/anomaly"] == b"OFF"


def test_alerts_are_sent_once_while_the_database_is_locked(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatcher, "COMMIT_TIMEOUT_S", 0)
    with (
        WebhookReceiver(503) as webhook,
        run_alerts(tmp_path, build_config(office=webhook.settings)) as daemon,
    ):
        expected = submit_event(daemon)
        assert daemon.writer.wait_until_flushed(30)
        with closing(sqlite3.connect(tmp_path / "data/events.db")) as other_client:
            other_client.execute("BEGIN IMMEDIATE")
            expected += submit_event(daemon, wait=False)
            daemon.dispatcher.send_overdue_alerts()
            webhook.status = 200
            wait_until(lambda: webhook.list_accepted_ids() == expected)
        expected += submit_event(daemon)
        wait_until(lambda: not count_pending(daemon))
        assert webhook.list_accepted_ids() == expected


def test_status_410_stops_a_webhook_until_a_reload(tmp_path):
    with (
        WebhookReceiver(410) as webhook,
        run_alerts(tmp_path, build_config(office=webhook.settings)) as daemon,
    ):
        expected = submit_event(daemon)
        wait_until(lambda: daemon.dispatcher.list_gone_receivers() == ["office"])
        expected += submit_event(daemon)
        assert (len(webhook.requests), count_pending(daemon)) == (1, {"office": 4})
        webhook.status = 200
        daemon.dispatcher.restart_gone_senders()
        wait_until(lambda: webhook.list_accepted_ids() == expected)


def test_retry_after_delays_the_next_attempt(tmp_path):
    with WebhookReceiver(429) as delaying, WebhookReceiver(429) as control:
        delaying.response_headers["Retry-After"] = "600"
        with run_alerts(tmp_path, build_config(a=delaying.settings, b=control.settings)) as daemon:
            submit_event(daemon)
            wait_until(lambda: delaying.requests and len(control.requests) >= 6)
            assert len(delaying.requests) == 1


def test_retry_after_is_parsed_and_bounded():
    assert parse_retry_after(formatdate(time.time() + 600, usegmt=True)) == pytest.approx(600, 0.1)
    headers = ["120", "9" * 400, "", "-5", "soon", formatdate(0, usegmt=True)]
    assert [parse_retry_after(header) for header in headers] == [120, 3600, 0, 0, 0, 0]


def create_certificate(directory, name, *options):
    paths = directory / f"{name}.pem", directory / f"{name}.key"
    command = [require_program("openssl"), "req", "-x509", "-nodes", "-subj", f"/CN={name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    subprocess.run([*command, "-out", paths[0], "-keyout", paths[1], *options], check=True)
    return paths


@pytest.mark.parametrize(
    ("trusted_ca", "address", "expected_error"),
    [
        ("ca", "127.0.0.1", None),
        ("ca", "127.0.0.2", "IP address mismatch"),
        ("other", "127.0.0.1", "unable to get local issuer"),
    ],
)
def test_private_ca_needs_no_key_usage_extension(tmp_path, trusted_ca, address, expected_error):
    create_certificate(tmp_path, "other")
    ca_path, ca_key_path = create_certificate(tmp_path, "ca")
    options = ["-CA", ca_path, "-CAkey", ca_key_path, "-addext", f"subjectAltName=IP:{address}"]
    with WebhookReceiver(tls_paths=create_certificate(tmp_path, "server", *options)) as webhook:
        config = WebhookConfig(**webhook.settings, ca_file=tmp_path / f"{trusted_ca}.pem")
        with closing(open_channel(config, "home")) as channel:
            if expected_error:
                with pytest.raises(DeliveryError, match=expected_error):
                    channel.send_message('{"id": "x"}', None)
            else:
                channel.send_message('{"id": "x"}', None)
                assert webhook.list_accepted_ids() == ["x"]


def test_check_reports_a_missing_ca_file(tmp_path):
    (tmp_path / "c.yaml").write_text("alerts: {mqtt: {host: 127.0.0.1, ca_file: /missing.pem}}")
    message = run_expecting_error("check", "--config", tmp_path / "c.yaml")
    assert "alerts for mqtt: ca_file: /missing.pem" in message


def test_new_mask_clears_the_snapshot_and_applies_to_pending_alerts(tmp_path):
    white_jpeg = cv2.imencode(".jpg", np.full((64, 64, 3), 255, np.uint8))[1].tobytes()
    broker = Broker(tmp_path)
    config = build_config(mqtt=broker.settings)
    left_half = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]
    stored = StoredSettings(cameras={"porch": {"overrides": {"privacy": [left_half]}}})
    with run_alerts(tmp_path, config) as daemon:
        with broker:
            submit_event(daemon, jpeg=white_jpeg)
            wait_until(lambda: not count_pending(daemon))
            with broker.subscribe_all("first") as messages:
                wait_until(lambda: list_snapshots(messages) == [white_jpeg])
                daemon.dispatcher.apply_config(resolve_config(config, stored))
                wait_until(lambda: list_snapshots(messages) == [white_jpeg, b""])
        submit_event(daemon, jpeg=white_jpeg)
        with broker, broker.subscribe_all("second") as messages:
            jpeg = wait_until(lambda: max(list_snapshots(messages), default=None), 60)
            image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
            assert image[:, :32].max() < 20 < 235 < image[:, 40:].min()
            wait_until(lambda: not count_pending(daemon))

            daemon.dispatcher.apply_config(resolve_config(config, stored), ["porch"])
            expected = submit_event(daemon, jpeg=white_jpeg)
            wait_until(lambda: list_message_ids(messages)[-2:] == expected)
            assert list_snapshots(messages)[-1] == b""


def list_snapshots(messages):
    return [payload for topic, payload in messages if topic == "shiftwatch/home/porch/snapshot"]
