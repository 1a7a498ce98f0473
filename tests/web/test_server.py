import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import cv2
import httpx
import numpy as np
import pytest

from shiftwatch.store.database import Database
from shiftwatch.web.certificate import ensure_self_signed_certificate
from support.camera import FakeCamera
from support.command import (
    require_dependency,
    require_program,
    run_expecting_error,
    start_daemon,
    wait_until,
)
from support.web import get_web_server, list_child_pids, start_web_server


def is_connection_refused(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.slow
def test_daemon_web_process_controls_daemon_restarts_and_exits_with_it(data, normal_recording):
    with (
        FakeCamera(normal_recording) as camera,
        start_daemon(data, camera.url, "--camera", "Square") as daemon,
    ):
        wait_until(lambda: daemon.get_camera_status()["frames_analysed"])
        client, camera_query = get_web_server(daemon).create_client("admin"), {"name": "Square"}
        assert client.get("/healthz").status_code == 200
        assert 'shiftwatch_frames_analysed_total{camera="Square"}' in client.get("/metrics").text
        assert (data / "initial-password").read_text().strip() not in daemon.log
        assert "initial-password" in daemon.log

        left_half = [[[0, 0], [0.5, 0], [0.5, 1], [0, 1]]]
        response = client.patch(
            "/api/camera/settings", params=camera_query, json={"privacy": left_half}
        )
        assert response.json() == {"applied": True}
        wait_until(lambda: daemon.get_camera_status()["frames_analysed"])
        jpeg = client.get("/api/camera/snapshot.jpg", params=camera_query).content
        image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
        assert image[:, :150].max() < 10 < image[:, 170:].mean()
        for path, cause in {"accept-view": "no new view", "undo-adaptation": "not adapted"}.items():
            assert cause in client.post(f"/api/camera/{path}", params=camera_query).json()["detail"]
        learnt_s = daemon.get_camera_status()["learnt_s"]
        assert client.post("/api/camera/relearn", params=camera_query).status_code == 204
        assert daemon.get_camera_status()["learnt_s"] < learnt_s

        [web_pid] = list_child_pids(daemon.process.pid)
        assert "numpy" not in Path(f"/proc/{web_pid}/maps").read_text()
        os.kill(web_pid, signal.SIGKILL)
        wait_until(lambda: "started again" in daemon.log)
        assert client.get("/api/events").status_code == 200
        daemon.process.kill()
        wait_until(lambda: is_connection_refused(daemon.port))


def test_invalid_listen_settings_give_one_error(tmp_path, normal_recording):
    Database(tmp_path, create=True).close()
    with (
        socket.create_server(("127.0.0.1", 0)) as occupied_socket,
        FakeCamera(normal_recording) as camera,
    ):
        occupied_address = f"127.0.0.1:{occupied_socket.getsockname()[1]}"
        assert "another program" in run_expecting_error(
            "run", camera.url, "--listen", occupied_address, "--data", tmp_path
        )
    assert "not HOST:PORT" in run_expecting_error("serve", "--listen", "8470", "--data", tmp_path)
    (tmp_path / "c.yaml").write_text(f"web:\n  certificate: {tmp_path}/c.yaml")
    assert "readable PEM" in run_expecting_error(
        "serve", "--config", tmp_path / "c.yaml", "--data", tmp_path
    )


def test_certificate_is_reused_until_invalid_and_can_be_configured(tmp_path):
    certificate, key = ensure_self_signed_certificate(tmp_path, ["localhost", "127.0.0.1"])
    first = certificate.read_bytes()
    assert ensure_self_signed_certificate(tmp_path, ["localhost"])[0].read_bytes() == first
    assert ensure_self_signed_certificate(tmp_path, ["127.0.0.1", "gate"])[0].read_bytes() != first
    second = certificate.read_bytes()
    key.write_bytes(b"")
    assert ensure_self_signed_certificate(tmp_path, ["127.0.0.1"])[0].read_bytes() != second
    with start_web_server(tmp_path, certificate=certificate, key=key) as server:
        with pytest.raises(httpx.TransportError):
            server.create_client().get("/healthz")
        assert (
            server.create_client().get(server.url.replace("http", "https") + "/healthz").is_success
        )


def run_in_network_namespace(scenario, *arguments):
    """Run a scenario from support.isolated in a new network namespace."""
    unshare, ip = (
        [require_program("unshare"), "--user", "--map-root-user", "--net"],
        require_program("ip"),
    )
    require_dependency(subprocess.run([*unshare, "true"]).returncode == 0, "network namespaces")
    script = f'{ip} link set lo up && {ip} address add 192.0.2.7/32 dev lo && exec "$@"'
    python = [sys.executable, "-m", "support.isolated", scenario, *arguments]
    subprocess.run(
        [*unshare, "sh", "-c", script, "-", *python], cwd=Path(__file__).parents[1], check=True
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario",
    [
        "check_default_listener",
        "check_external_listener",
        "check_proxied_listener",
        "check_port_in_use",
    ],
)
def test_listener_scenarios(scenario, tmp_path):
    Database(tmp_path, create=True).close()
    run_in_network_namespace(scenario, tmp_path)


def test_startup_does_not_import_image_libraries(tmp_path):
    Database(tmp_path, create=True).close()
    script = """
import sys
from pathlib import Path
import shiftwatch.api, shiftwatch.cli.serve, shiftwatch.web.__main__
from shiftwatch.config.web import WebConfig
from shiftwatch.web.listener import open_listener
from shiftwatch.web.server import create_server

web_config = WebConfig(listen="127.0.0.1:0")
create_server(Path(sys.argv[1]), web_config, open_listener(web_config))
shiftwatch.api.Events(sys.argv[1]).gaps()
print(sorted({"numpy", "cv2", "av"} & sys.modules.keys()))
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert output.strip() == "[]"
