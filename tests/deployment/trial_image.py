"""`make trial-image`: make-image.sh on an arm64 Debian that is partitioned like NVIDIA's image."""

import hashlib
import json
import re
import shutil
import signal
import subprocess

import pytest

from support.command import wait_until
from support.scripts import (
    REPOSITORY_ROOT,
    ROOT_PARTITION_OFFSET_BYTES,
    TRIAL_DIRECTORY,
    create_stock_partitions,
    list_partitions,
    run_command,
    run_script_expecting_error,
)

pytestmark = pytest.mark.timeout(1800)

MAKE_IMAGE_PATH = TRIAL_DIRECTORY / "source/systemd/make-image.sh"
MAKE_IMAGE_COMMAND = (MAKE_IMAGE_PATH, "--kit", TRIAL_DIRECTORY / "kit-nano")
PASSWORD = "p@ss 'w$ord\""
REPORT_UNIT = """
[Unit]
After=shiftwatch.service ssh.service
SuccessAction=poweroff
FailureAction=poweroff
[Service]
ExecStart=/bin/bash /etc/systemd/system/report.sh
StandardOutput=tty
TTYPath=/dev/ttyAMA0
[Install]
WantedBy=multi-user.target
"""
REPORT_SCRIPT = """
cd /opt/shiftwatch/current
until [[ $components = *page || $SECONDS -gt 400 ]]; do
    sleep 20
    components=$(./python.sh health.py | xargs)
done
journalctl --no-pager --unit shiftwatch-first-boot --unit shiftwatch
echo "report components=$components"
echo "report size_mb=$(df --output=size -BM / | tail -1 | tr -dc 0-9)"
echo "report unit_states=$(systemctl is-active shiftwatch ssh | xargs)"
echo "report failed_units=$(systemctl --failed --no-legend | xargs)"
echo "report restart_count=$(systemctl show --value --property NRestarts shiftwatch)"
echo "report identity=$(cat /etc/machine-id) $(hostname)"
"""
IDENTITY_SCRIPT = f"""
import json, socket, sqlite3
from pathlib import Path
from argon2 import PasswordHasher
database = sqlite3.connect("/var/lib/shiftwatch/events.db")
((name, role, password_hash),) = database.execute("SELECT name, role, password_hash FROM users")
assert (name, role) == ("admin", "admin") and PasswordHasher().verify(password_hash, {PASSWORD!r})
((site_id,),) = database.execute("SELECT id FROM site")
host_key = Path("/etc/ssh/ssh_host_ed25519_key.pub").read_text()
print(json.dumps([site_id, socket.gethostname(), host_key]))
"""


def compute_digest(image):
    with image.open("rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest()


def run_in_image(image, script, *shared_directory):
    wrapper = REPOSITORY_ROOT / "tests/support/in_disk_image.sh"
    command = ("unshare", "--mount", "--uts", wrapper, image, script, *shared_directory)
    return run_command(*command).stdout


def flash_card(image):
    """Returns a new 8 GiB disk file that starts with `image`."""
    card = image.with_name("card")
    run_command("cp", "--sparse=always", image, card)
    run_command("truncate", "--size=8G", card)
    return card


def list_temporary_resources(directory):
    loop_devices = re.findall(f"{directory}.*", run_command("losetup").stdout)
    return [*directory.glob(".image-*"), *loop_devices]


def assert_file_systems_are_intact(image, original_image):
    """The boot partitions equal those of `original_image`, and the root passes e2fsck."""
    run_command("cmp", "--ignore-initial=1M", "--bytes=13M", original_image, image)
    run_command("e2fsck", "-fn", f"{image}?offset={ROOT_PARTITION_OFFSET_BYTES}")


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="module")
def stock_image(work_directory):
    """Has too little free space for Shiftwatch, SSH host keys, and the wizard as default target."""
    root, image = work_directory / "root", work_directory / "stock.img"
    run_command("cp", "-a", TRIAL_DIRECTORY / "arm64", root)
    run_command("find", root / "var/cache/apt", root / "var/lib/apt/lists", "-type", "f", "-delete")
    (root / "etc/nv_tegra_release").write_text("# R32 (release), REVISION: 7.1\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    (root / "etc/systemd/system/default.target").symlink_to("nv-oem-config.target")
    assert list(root.glob("etc/ssh/ssh_host_*"))
    used_mb = int(run_command("du", "-sm", root).stdout.split()[0])
    root_size_mb = used_mb * 11 // 10 + 40
    create_stock_partitions(image, root_size_mb)
    mkfs_options = ("-qb4096", "-d", root, "-E", f"offset={ROOT_PARTITION_OFFSET_BYTES}")
    run_command("mkfs.ext4", *mkfs_options, image, f"{root_size_mb}M")
    with image.open("r+b") as file:
        file.seek(1 << 20)
        file.write(b"boot code" * 1_000_000)
    return image


@pytest.fixture(scope="module")
def built_image(stock_image, work_directory):
    (work_directory / "cameras.yaml").write_text("cameras:\n  Porch:\n    url: rtsp://127.0.0.1:9/")
    (work_directory / "password").write_text(PASSWORD + "\r\n")
    run_command("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", work_directory / "key")
    stock_digest = compute_digest(stock_image)
    options = ("--config", "cameras.yaml", "--password-file", "password", "--ssh-key", "key.pub")
    options += ("--listen", "0.0.0.0:8470", "--timezone", "Europe/Berlin")
    command = (*MAKE_IMAGE_COMMAND, *options, stock_image.name, "new image.img")
    print(run_command(*command, cwd=work_directory).stderr)
    assert compute_digest(stock_image) == stock_digest
    assert not list_temporary_resources(work_directory)
    return work_directory / "new image.img"


def test_only_the_root_partition_changes(stock_image, built_image):
    stock_root, *stock_boot_partitions = list_partitions(stock_image)
    root, *boot_partitions = list_partitions(built_image)
    assert boot_partitions == stock_boot_partitions
    assert root["uuid"] == stock_root["uuid"]
    assert_file_systems_are_intact(built_image, stock_image)


def test_services_and_l4t_automatic_setup_are_enabled(built_image):
    assert run_in_image(built_image, "shiftwatch --version").startswith("shiftwatch, version ")
    script = "systemctl is-enabled shiftwatch shiftwatch-first-boot ssh; systemctl get-default"
    assert run_in_image(built_image, script).split() == ["enabled"] * 3 + ["multi-user.target"]
    assert run_in_image(built_image, "ls /etc/nv") == "nvautoconfig\n"


def test_image_contains_no_secret_or_identity(built_image):
    search_paths = "/etc/ssh /var/lib/shiftwatch /etc/machine-id /etc/host*"
    nonempty_files = run_in_image(built_image, f"find {search_paths} -type f -size +0")
    assert not re.findall(".*(?:ssh_host|/var/|machine-id|hostname).*", nonempty_files)
    password_hashes = run_in_image(built_image, "cut -d: -f2 /etc/shadow").split()
    assert set(password_hashes) <= {"*", "!", "!*"}
    run_command("grep", "--quiet", "--fixed-strings", PASSWORD, built_image, exit_code=1)


def test_each_card_generates_its_own_identity(built_image, work_directory):
    (work_directory / "identity.py").write_text(IDENTITY_SCRIPT)
    # Resizing a mounted root needs CAP_SYS_RESOURCE, so only the next test, in a VM, does that.
    script = """mount --bind /bin/true /usr/sbin/resize2fs
        /opt/shiftwatch-first-boot/first-boot.sh >&2
        test ! -e /opt/shiftwatch-first-boot -a -z "$(find /var/lib/shiftwatch ! -user shiftwatch)"
        /opt/shiftwatch/current/python.sh /mnt/identity.py"""
    identities = [
        json.loads(run_in_image(flash_card(built_image), script, work_directory)) for _ in range(2)
    ]
    assert all(first != second for first, second in zip(*identities, strict=True))


def boot_card(card):
    """Returns the console output of a virtual machine that boots from `card`."""
    (kernel_path,) = TRIAL_DIRECTORY.glob("arm64-kernel/boot/vmlinuz-*")
    options = ("-machine", "virt", "-cpu", "cortex-a57", "-m", "2G", "-nic", "none", "-nographic")
    options += ("-drive", f"file={card},format=raw,if=none,id=card")
    options += ("-device", "nvme,drive=card,serial=card")
    # The image has no udev, for which the serial getty would wait.
    kernel_arguments = "root=/dev/nvme0n1p1 rw rootwait panic=-1"
    kernel_arguments += " systemd.mask=serial-getty@ttyAMA0.service"
    options += ("-kernel", kernel_path, "-append", kernel_arguments, "-no-reboot")
    return run_command("qemu-system-aarch64", *options, input="", timeout=900).stdout


def test_card_boots_grows_its_root_and_serves_the_page(built_image, work_directory):
    card = flash_card(built_image)
    (work_directory / "report.service").write_text(REPORT_UNIT)
    (work_directory / "report.sh").write_text(REPORT_SCRIPT)
    script = "cp /mnt/report.* /etc/systemd/system && systemctl enable report"
    run_in_image(card, script, work_directory)
    console_output = boot_card(card)
    print(console_output)
    report = dict(re.findall(r"report (\w+)=(.*)", console_output))
    assert 7500 < int(report["size_mb"]) < 8192
    assert report["unit_states"] == "active active"
    assert (report["failed_units"], report["restart_count"]) == ("", "0")
    assert report["components"] == "the daemon the review page"
    assert re.fullmatch("[0-9a-f]{32} shiftwatch-[0-9a-f]{6}", report["identity"])
    assert list_partitions(card)[0]["size"] * 512 > 8.5e9
    assert_file_systems_are_intact(card, built_image)
    assert "No problems found" in run_command("sgdisk", "--verify", card).stdout


def test_failure_leaves_no_output_or_temporary_resource(stock_image, built_image, work_directory):
    password_path, output_image = work_directory / "short-password", work_directory / "failed.img"
    password_path.write_text("short\n")
    command = (*MAKE_IMAGE_COMMAND, "--password-file", password_path, stock_image, output_image)
    assert "8 to 256" in run_script_expecting_error(*command)
    command = (*MAKE_IMAGE_COMMAND, built_image, output_image)
    assert "has been set up" in run_script_expecting_error(*command)
    assert not output_image.exists()
    wait_until(lambda: not list_temporary_resources(work_directory))


def test_sigterm_leaves_no_output_or_temporary_resource(stock_image, work_directory):
    output_image = work_directory / "interrupted.img"
    with subprocess.Popen([*MAKE_IMAGE_COMMAND, stock_image, output_image]) as process:
        wait_until(lambda: ".image-" in run_command("losetup").stdout)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 130
    assert not output_image.exists()
    wait_until(lambda: not list_temporary_resources(work_directory))
