"""`make trial-cortex`: the Nano kit on an emulated Cortex-A57, in a root with an old glibc.

The tests run in their own network namespace, where they also provide DNS and mDNS.
"""

import json
import os
import shutil
import socketserver
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from shiftwatch.demo.scene import SquareScene, create_runner, create_walkers
from shiftwatch.demo.video import encode_video
from support.command import list_events, run_shiftwatch, wait_until
from support.mediamtx import PASSWORD, USER, publish_video, start_mediamtx
from support.scripts import REPOSITORY_ROOT, TRIAL_DIRECTORY, run_command

pytestmark = pytest.mark.timeout(3 * 3600)  # the networks run in emulated floating point

ETC_FILES = {
    "cpuinfo": "processor\t: 0\nFeatures\t: fp asimd evtstrm aes pmull sha1 sha2 crc32\n"
    "CPU implementer\t: 0x41\nCPU architecture: 8\nCPU part\t: 0xd07\n\n",
    # As in Ubuntu 18.04.
    "nsswitch.conf": "passwd: compat systemd\ngroup: compat systemd\n"
    "hosts: files mdns4_minimal [NOTFOUND=return] dns\n",
    "passwd": "root:x:0:0::/root:/bin/sh\n",
    "group": "root:x:0:\n",
    "hosts": "127.0.0.1 localhost\n127.0.0.2 static-camera\n",
    "resolv.conf": "nameserver 127.0.0.1\n",
    "ld.so.conf": "/lib/aarch64-linux-gnu\n",
}
CHILD_GLIBC_SCRIPT = """
import os, subprocess, sys
print(os.confstr("CS_GNU_LIBC_VERSION"), flush=True)
code = "import av, os; print(os.confstr('CS_GNU_LIBC_VERSION'))"
subprocess.run([sys.executable, "-P", "-c", code], check=True)
subprocess.run(["getconf", "GNU_LIBC_VERSION"], check=True)
"""


def build_chroot_command(root, *command):
    script = REPOSITORY_ROOT / "tests/support/in_nano_root.sh"
    return ["unshare", "--mount", script, root, TRIAL_DIRECTORY / "kit-nano", *command]


def run_in_root(root, *command, **options):
    return run_command(*build_chroot_command(root, *command), **options)


@contextmanager
def start_process(command):
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """BusyBox, NANO_GLIBC and the mDNS NSS module, in Ubuntu's multiarch layout."""
    root = tmp_path_factory.mktemp("nano") / "root"
    glibc_directory = Path(os.environ["NANO_GLIBC"])
    shutil.copytree(TRIAL_DIRECTORY / "arm64-userland", root)
    directories = ("dev/shm", "etc", "opt/shiftwatch/current", "proc", "root", "run/avahi-daemon")
    for directory in (*directories, "sbin", "sys", "tmp", "usr/bin", "var"):
        (root / directory).mkdir(parents=True, exist_ok=True)
    (root / "var/run").symlink_to("../run")
    for name, content in ETC_FILES.items():
        (root / "etc" / name).write_text(content)
    for library in glibc_directory.glob("lib64/*.so.*"):
        shutil.copy(library, root / "lib/aarch64-linux-gnu")
    shutil.copy(glibc_directory / "lib/ld-linux-aarch64.so.1", root / "lib")
    for program_path in ("sbin/ldconfig", "usr/bin/getconf"):
        shutil.copy(glibc_directory / program_path, root / program_path)
    for applet in ("dirname", "env", "readlink", "sh"):
        (root / "bin" / applet).symlink_to("busybox")
    run_in_root(root, "ldconfig")
    yield root
    shutil.rmtree(root)


class FakeAvahiHandler(socketserver.StreamRequestHandler):
    """avahi-daemon's side of the socket protocol that nss-mdns uses."""

    def handle(self):
        if self.rfile.readline() == b"RESOLVE-HOSTNAME-IPV4 camera.local\n":
            self.wfile.write(b"+ 1 0 camera.local 127.0.0.1\n")


@pytest.fixture(scope="module")
def name_servers(root):
    dnsmasq = ["dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"]
    dnsmasq += ["--listen-address=127.0.0.1", "--bind-interfaces", "--local=/local/test/"]
    dnsmasq += ["--host-record=camera.test,127.0.0.3"]
    avahi_socket = str(root / "run/avahi-daemon/socket")
    with (
        start_process(dnsmasq),
        socketserver.UnixStreamServer(avahi_socket, FakeAvahiHandler) as avahi,
    ):
        threading.Thread(target=avahi.serve_forever, daemon=True).start()
        yield
        avahi.shutdown()


def test_system_glibc_is_too_old_for_the_wheels(root):
    interpreter = "/opt/shiftwatch/current/python/bin/python"
    assert "GLIBC_2." in run_in_root(root, interpreter, "-c", "import av", exit_code=1).stderr


def test_only_python_subprocesses_load_the_bundled_glibc(root):
    system_version = run_in_root(root, "getconf", "GNU_LIBC_VERSION").stdout.strip()
    print(system_version)
    assert system_version <= "glibc 2.27"
    versions = run_in_root(root, "python.sh", "-c", CHILD_GLIBC_SCRIPT).stdout.splitlines()
    assert versions == ["glibc 2.34", "glibc 2.34", system_version]


@pytest.mark.usefixtures("name_servers")
@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("socket.gethostbyname('static-camera')", "127.0.0.2"),
        ("socket.gethostbyname('camera.test')", "127.0.0.3"),
        ("socket.gethostbyname('camera.local')", "127.0.0.1"),
        ("pwd.getpwnam('root').pw_dir", "/root"),
    ],
    ids=["hosts", "dns", "mdns", "passwd"],
)
def test_nss_lookups_work_with_the_bundled_glibc(root, expression, expected):
    script = f"import pwd, socket; print({expression})"
    assert run_in_root(root, "python.sh", "-c", script).stdout == f"{expected}\n"


@pytest.mark.usefixtures("name_servers")
def test_daemon_analyses_an_rtsp_stream_and_serves_the_page(root, videos, tmp_path):
    def get_working_components():
        assert daemon.poll() is None
        health_check = ("python.sh", "/opt/shiftwatch/current/health.py")
        return run_in_root(root, *health_check, exit_code=None).stdout.splitlines()

    with (
        start_mediamtx(tmp_path) as port,
        publish_video(videos / "ordinary.mp4", port, "gate", loop=True),
    ):
        url = f"rtsp://camera.local:{port}/gate"
        config = {"cameras": {"Gate": {"url": url, "username": USER, "password": PASSWORD}}}
        (root / "etc/shiftwatch").mkdir()
        (root / "etc/shiftwatch/config.yaml").write_text(json.dumps(config))
        options = ("--data", "/var/lib/shiftwatch", "--config", "/etc/shiftwatch/config.yaml")
        with start_process(build_chroot_command(root, "shiftwatch", "run", *options)) as daemon:
            expected = ["the daemon", 'the camera "Gate"', "the review page"]
            wait_until(lambda: get_working_components() == expected, 900)
    assert daemon.returncode == 0


def test_scan_gives_the_same_events_as_on_x86(root, data):
    encode_video(
        root / "runner.mp4",
        SquareScene([*create_walkers(4, seed=2), create_runner(0.5)]).render_image,
        4,
    )
    shutil.copytree(data, root / "scan")
    run_shiftwatch("scan", root / "runner.mp4", "--camera", "Square", "--data", data)
    run_in_root(root, "shiftwatch", "scan", "/runner.mp4", "--camera", "Square", "--data", "/scan")
    expected_events = list_events(data)
    assert expected_events
    for expected, actual in zip(expected_events, list_events(root / "scan"), strict=True):
        for key in ("kind", "label", "start_s", "end_s", "frames"):
            assert actual[key] == expected[key]
        assert actual["score"] == pytest.approx(expected["score"], rel=0.02)


def test_demo_detects_the_runner(root):
    print(run_in_root(root, "shiftwatch", "demo", "--data", "/demo").stdout)
    _, event = list_events(root / "demo")
    assert event["kind"] == "anomaly"
    assert 8 <= event["start_s"] <= 12
    assert event["frames"]
