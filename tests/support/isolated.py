"""Scenarios that need fixed ports or a non-loopback address. Run in a network namespace."""

import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from support.command import SHIFTWATCH, run_shiftwatch, wait_until

EXTERNAL_ADDRESS = "192.0.2.7"


@contextmanager
def start_command(data_directory, *arguments, ready_message="log in to the review page"):
    with (data_directory / "log").open("w") as log:
        process = subprocess.Popen([*SHIFTWATCH, *arguments, "--data", data_directory], stderr=log)
    try:
        wait_until(lambda: ready_message in (data_directory / "log").read_text(), 90)
        yield (data_directory / "log").read_text()
        process.terminate()
        assert process.wait(30) == 0
    finally:
        process.kill()


def get_health_status(url, **options):
    return httpx.get(f"{url}:8470/healthz", trust_env=False, timeout=60, **options).status_code


def check_default_listener(data_directory):
    with start_command(data_directory, "serve"):
        assert get_health_status("http://127.0.0.1") == 200
        with pytest.raises(httpx.ConnectError):
            get_health_status(f"http://{EXTERNAL_ADDRESS}")


def check_external_listener(data_directory):
    (data_directory / "c.yaml").write_text(
        f"web:\n  listen: 0.0.0.0:8470\n  hosts: {EXTERNAL_ADDRESS}"
    )
    with start_command(data_directory, "serve", "--config", data_directory / "c.yaml") as log:
        assert "fingerprint" in log
        tls_context = ssl.create_default_context(cafile=data_directory / "tls-certificate.pem")
        assert get_health_status(f"https://{EXTERNAL_ADDRESS}", verify=tls_context) == 200
        with pytest.raises(httpx.TransportError):
            get_health_status(f"http://{EXTERNAL_ADDRESS}")


def check_proxied_listener(data_directory):
    (data_directory / "c.yaml").write_text(f"web:\n  proxy: {EXTERNAL_ADDRESS}")
    with start_command(
        data_directory,
        "serve",
        "--config",
        data_directory / "c.yaml",
        "--listen",
        f"{EXTERNAL_ADDRESS}:8470",
    ):
        assert get_health_status(f"http://{EXTERNAL_ADDRESS}") == 200


def check_port_in_use(data_directory):
    with (
        socket.create_server(("127.0.0.1", 8470)),
        socket.create_server(("127.0.0.1", 554)),
        start_command(
            data_directory, "run", "rtsp://127.0.0.1/stream", ready_message="watching 1 camera"
        ) as log,
    ):
        assert "there is no review page" in log
        assert "Running" in run_shiftwatch("status", "--data", data_directory).stdout


if __name__ == "__main__":
    assert Path("/proc/net/route").read_text().count("\n") <= 1, "this needs its own namespace"
    globals()[sys.argv[1]](Path(sys.argv[2]))
