"""`make trial-service`: install, upgrade and uninstall under real systemd, offline.

The tests share one container, and depend on their order.
"""

import json
import re
import shutil
import subprocess

import pytest

from support.camera import FakeCamera
from support.command import wait_until
from support.scripts import TRIAL_DIRECTORY, copy_debian_root, run_command

DATA_DIRECTORY, CONFIG_PATH = "/var/lib/shiftwatch", "/etc/shiftwatch/config.yaml"
MIGRATION_TEMPLATE = """
from alembic import op
revision, down_revision = "{revision:04}", "{down_revision:04}"
def upgrade():
    op.execute("CREATE TABLE added_by_{revision} (x)")
"""
# Faults, which a kit loads as its sitecustomize module.
DATA_LOSS_FAULT = """
import os, pathlib, sqlite3, sys, threading
def delete_data_and_crash():
    for clip_path in pathlib.Path("/var/lib/shiftwatch/clips").iterdir():
        clip_path.unlink()
    sqlite3.connect("/var/lib/shiftwatch/events.db", autocommit=True).execute("DELETE FROM events")
    os._exit(1)
if sys.orig_argv[-1] == "run":
    threading.Timer(6, delete_data_and_crash).start()
"""
CAMERA_FAULT = """
import av
av.open = lambda *_, open_container=av.open, **__: open_container("/nonexistent")
"""
FAKE_NVIDIA_PROGRAM = '#!/bin/sh\necho "${0##*/} $* as $(id -un)" >>/etc/nvidia-calls\n'


class Gateway:
    """A booted systemd-nspawn container."""

    def __init__(self, root, init_pid):
        self._root, self._init_pid = root, init_pid

    def get_host_path(self, container_path):
        return self._root / container_path.lstrip("/")

    def run_shell(self, script, exit_code=0, **options):
        nsenter = ("nsenter", "--target", self._init_pid, "--all")
        shell = ("env", "-i", "PATH=/usr/bin:/usr/sbin", "bash", "-lc")
        return run_command(*nsenter, *shell, script, exit_code=exit_code, **options)

    def get_unit_property(self, name):
        return self.run_shell(f"systemctl show --value -p {name} shiftwatch").stdout.strip()

    def query_json(self, command):
        return json.loads(self.run_shell(f"sudo shiftwatch {command} --format json").stdout)

    def list_event_ids(self):
        return {event["id"] for event in self.query_json("events list --kind anomaly")}

    def list_clips(self):
        return set(self.get_host_path(DATA_DIRECTORY).glob("clips/*.mp4"))

    def list_files_of_other_users(self):
        return self.run_shell(f"find {DATA_DIRECTORY} ! -user shiftwatch").stdout.split()

    def get_release_name(self):
        return self.get_host_path("/opt/shiftwatch/current").readlink().name

    def has_snapshot(self):
        return self.get_host_path(f"{DATA_DIRECTORY}/before-upgrade").exists()

    def is_analysing(self):
        return any(camera["frames_analysed"] for camera in self.query_json("status")["cameras"])

    def create_kit(self, name, extra_migration_count=0, fault=None):
        """Copies the current kit as the release `name`. Returns the path of its installer."""
        kit = self.get_host_path(f"/root/{name}")
        run_command("cp", "-a", TRIAL_DIRECTORY / "kit-x86_64", kit)
        (kit / "RELEASE").write_text(name)
        site_packages = max(kit.glob("python/lib/python3.*/site-packages"))
        if fault:
            (site_packages / "sitecustomize.py").write_text(fault)
        for _ in range(extra_migration_count):
            add_migration(site_packages / "shiftwatch/store")
        checksum_script = (
            "find . -type f ! -name SHA256SUMS -print0 | xargs -0 sha256sum >SHA256SUMS"
        )
        run_command("sh", "-c", checksum_script, cwd=kit)
        return f"/root/{name}/install.sh"


def add_migration(store_package):
    versions_directory = store_package / "migrations/versions"
    revision = len(list(versions_directory.glob("0*.py"))) + 1
    migration = MIGRATION_TEMPLATE.format(revision=revision, down_revision=revision - 1)
    (versions_directory / f"{revision:04}_trial.py").write_text(migration)
    with (store_package / "database.py").open("a") as module:
        print(f'REVISION = "{revision:04}"', file=module)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    root = copy_debian_root(tmp_path_factory.mktemp("gateway") / "root")
    options = ("--quiet", "--register=no", "--keep-unit", "--console=passive", "--boot")
    with subprocess.Popen(["systemd-nspawn", *options, "--directory", root]) as container:

        def find_init_pid():
            pgrep = ("pgrep", "--parent", container.pid, "--exact", "systemd")
            return run_command(*pgrep, exit_code=None).stdout.strip()

        def is_booted():
            state = gateway.run_shell("systemctl is-system-running", exit_code=None).stdout
            return state.strip() in ("running", "degraded")

        try:
            gateway = Gateway(root, wait_until(find_init_pid))
            wait_until(is_booted, 90)
            yield gateway
            print(gateway.run_shell("journalctl --unit shiftwatch --no-pager").stdout)
        finally:
            container.terminate()
    shutil.rmtree(root)


@pytest.fixture(scope="module")
def camera(normal_recording):
    with FakeCamera(normal_recording) as camera:
        yield camera


@pytest.fixture
def record_anomaly(gateway, camera, videos, normal_recording, anomaly_recording):
    """A function that learns a baseline, configures the camera, and waits for an event's clip."""

    def record():
        shutil.copy(videos / "ordinary.mp4", gateway.get_host_path("/root"))  # mode 700
        gateway.run_shell("sudo shiftwatch learn /root/ordinary.mp4 --camera Square")
        with gateway.get_host_path(CONFIG_PATH).open("a") as config_file:
            config_file.write(f"cameras:\n  Square:\n    url: {camera.url}\n")
        camera.recording = anomaly_recording
        gateway.run_shell("systemctl reload shiftwatch")
        wait_until(gateway.list_clips, 120)
        camera.recording = normal_recording

    return record


def assert_upgrade_rolls_back(gateway, installer, expected_message):
    wait_until(gateway.is_analysing)
    release_name = gateway.get_release_name()
    event_ids, clips = gateway.list_event_ids(), gateway.list_clips()
    result = gateway.run_shell(f"SHIFTWATCH_TRIAL_S=8 {installer}", exit_code=1)
    assert expected_message in result.stderr
    assert gateway.get_release_name() == release_name
    assert gateway.get_unit_property("ActiveState") == "active"
    assert gateway.list_event_ids() >= event_ids
    assert clips and gateway.list_clips() >= clips
    assert not gateway.list_files_of_other_users()
    gateway.run_shell("sudo shiftwatch check")


def test_kit_installs_and_starts_the_service(gateway):
    assert not gateway.get_host_path("/usr/bin/python3").exists()
    gateway.run_shell(gateway.create_kit("first"))
    assert gateway.get_unit_property("ActiveState") == "active"
    assert gateway.get_unit_property("UnitFileState") == "enabled"
    assert gateway.query_json("status")["cameras"] == []
    health_check = "/opt/shiftwatch/current/python.sh /opt/shiftwatch/current/health.py"
    wait_until(lambda: gateway.run_shell(health_check).stdout == "the daemon\nthe review page\n")
    assert gateway.run_shell(f"stat -c '%U:%G %a' {CONFIG_PATH}").stdout == "root:shiftwatch 640\n"


def test_sandbox_has_a_low_exposure_level(gateway):
    summary = gateway.run_shell("systemd-analyze security shiftwatch").stdout.splitlines()[-1]
    print(summary)
    assert float(re.search(r": (\d+\.\d)", summary)[1]) <= 2.5


def test_nvidia_modules_are_loaded_outside_the_sandbox(gateway):
    for name in ("nvidia-smi", "nvidia-modprobe"):
        program_path = gateway.get_host_path(f"/usr/bin/{name}")
        program_path.write_text(FAKE_NVIDIA_PROGRAM)
        program_path.chmod(0o755)
    gateway.run_shell("systemctl restart shiftwatch")
    assert gateway.get_host_path("/etc/nvidia-calls").read_text().splitlines() == [
        "nvidia-smi --list-gpus as root",
        "nvidia-modprobe -u -c 0 as root",
    ]


def test_rtsp_anomaly_is_stored_as_an_event(gateway, record_anomaly):
    record_anomaly()
    assert gateway.list_event_ids()


def test_reload_with_invalid_configuration_fails_and_keeps_the_daemon(gateway):
    pid, config_path = gateway.get_unit_property("MainPID"), gateway.get_host_path(CONFIG_PATH)
    valid_text = config_path.read_text()
    config_path.write_text(valid_text.replace("  url:", "  ulr:"))
    gateway.run_shell("systemctl reload shiftwatch", exit_code=1)
    config_path.write_text(valid_text)
    wait_until(
        lambda: "Did you mean 'url'" in gateway.run_shell("systemctl status shiftwatch").stdout
    )
    assert gateway.get_unit_property("MainPID") == pid


def test_commands_under_sudo_create_files_as_the_service_user(gateway):
    gateway.run_shell("systemctl stop shiftwatch")
    event_ids = gateway.list_event_ids()
    gateway.run_shell("sudo shiftwatch users add operator", input="a long password\n")
    gateway.run_shell("sudo shiftwatch backup /root/backup && sudo shiftwatch restore /root/backup")
    assert not gateway.list_files_of_other_users()
    gateway.run_shell("systemctl start shiftwatch")
    assert gateway.list_event_ids() >= event_ids
    result = gateway.run_shell("sudo -u nobody shiftwatch status", exit_code=None)
    assert "use sudo" in result.stderr


def test_reinstalling_the_same_release_changes_nothing(gateway):
    pid, config_path = gateway.get_unit_property("MainPID"), gateway.get_host_path(CONFIG_PATH)
    config_text = config_path.read_text()
    gateway.run_shell("/root/first/install.sh")
    assert gateway.get_unit_property("MainPID") == pid
    assert config_path.read_text() == config_text


def test_watchdog_restarts_a_stopped_daemon(gateway):
    stopped_pid = gateway.get_unit_property("MainPID")
    gateway.run_shell(f"kill -STOP {stopped_pid}")
    wait_until(lambda: gateway.get_unit_property("NRestarts") == "1", 120)
    assert "Watchdog timeout" in gateway.run_shell("journalctl --unit shiftwatch").stdout
    wait_until(lambda: gateway.get_unit_property("ActiveState") == "active", 120)
    assert gateway.get_unit_property("MainPID") != stopped_pid
    wait_until(gateway.is_analysing)


def test_upgrade_keeps_data_and_configuration(gateway):
    config_path = gateway.get_host_path(CONFIG_PATH)
    event_ids, config_text = gateway.list_event_ids(), config_path.read_text()
    gateway.run_shell(gateway.create_kit("second", extra_migration_count=1))
    assert gateway.get_release_name() == "second"
    assert gateway.list_event_ids() >= event_ids
    assert config_path.read_text() == config_text
    assert gateway.run_shell("ls /opt/shiftwatch/releases").stdout == "second\n"
    assert not gateway.has_snapshot()


@pytest.mark.parametrize(
    ("name", "extra_migration_count", "fault", "expected_message"),
    [
        ("data-loss", 2, DATA_LOSS_FAULT, "failed its health check"),
        ("camera-failure", 2, CAMERA_FAULT, 'not after it: the camera "Square"'),
        ("older-schema", 0, None, "written by a newer Shiftwatch"),
    ],
    ids=["data-loss", "camera-failure", "older-schema"],
)
def test_failed_upgrade_is_rolled_back(
    gateway, name, extra_migration_count, fault, expected_message
):
    installer = gateway.create_kit(name, extra_migration_count, fault)
    assert_upgrade_rolls_back(gateway, installer, expected_message)


def test_killed_upgrade_is_resumed_by_the_next_run(gateway):
    installer = gateway.create_kit("third", extra_migration_count=2)
    is_switched = "[ $(readlink /opt/shiftwatch/current) = /opt/shiftwatch/releases/third ]"
    gateway.run_shell(
        f"setsid {installer} & until {is_switched}; do sleep 0.2; done; kill -KILL -- -$!"
    )
    assert gateway.has_snapshot()
    gateway.run_shell(f"SHIFTWATCH_TRIAL_S=8 {installer}")
    assert gateway.get_release_name() == "third"
    assert not gateway.has_snapshot()


def test_damaged_kit_is_rejected_and_changes_nothing(gateway):
    pid = gateway.get_unit_property("MainPID")
    gateway.get_host_path("/root/first/health.py").write_text("")
    assert "damaged" in gateway.run_shell("/root/first/install.sh", exit_code=2).stderr
    assert gateway.get_release_name() == "third"
    assert gateway.get_unit_property("MainPID") == pid


def test_uninstall_keeps_the_data_for_the_next_install(gateway):
    event_ids = gateway.list_event_ids()
    gateway.run_shell("/opt/shiftwatch/current/install.sh --uninstall")
    assert gateway.get_unit_property("LoadState") == "not-found"
    assert gateway.run_shell("find /opt /usr/local /etc/systemd -name '*shiftwatch*'").stdout == ""
    gateway.run_shell("/root/third/install.sh")
    assert gateway.list_event_ids() >= event_ids


def test_released_kit_can_be_upgraded_and_rolled_back_to(gateway, record_anomaly):
    gateway.run_shell("/opt/shiftwatch/current/install.sh --uninstall")
    gateway.run_shell(f"rm -r {DATA_DIRECTORY} {CONFIG_PATH}")
    run_command("cp", "-a", TRIAL_DIRECTORY / "kit-released", gateway.get_host_path("/root"))
    gateway.run_shell("/root/kit-released/install.sh")
    record_anomaly()
    assert_upgrade_rolls_back(gateway, "/root/data-loss/install.sh", "failed its health check")

    wait_until(gateway.is_analysing)
    event_ids, clips = gateway.list_event_ids(), gateway.list_clips()
    gateway.run_shell(f"SHIFTWATCH_TRIAL_S=20 {gateway.create_kit('current')}")
    assert gateway.get_release_name() == "current"
    assert event_ids and gateway.list_event_ids() >= event_ids
    assert gateway.list_clips() >= clips
    assert gateway.is_analysing()
