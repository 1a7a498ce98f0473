"""The parts of make-image.sh that need no root. trial_image.py runs it end to end."""

import sys

import pytest
from argon2 import PasswordHasher

from support.command import require_program
from support.scripts import (
    SCRIPT_DIRECTORY,
    create_stock_partitions,
    list_partitions,
    run_command,
    run_script_expecting_error,
)


@pytest.fixture
def stock_image(tmp_path):
    for name in ("sfdisk", "sgdisk", "partx", "resize2fs", "ssh-keygen"):
        require_program(name)
    create_stock_partitions(tmp_path / "stock.img", root_size_mb=2)
    return tmp_path / "stock.img"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("stock.img", "expected a stock image and a new image"),
        ("missing.img new.img", "not an image file"),
        ("stock.img stock.img", "exists or is a device"),
        ("stock.img link", "exists or is a device"),
        ("stock.img pipe", "exists or is a device"),
        ("stock.img missing/new.img", "no directory"),
        ("web.yaml new.img", "Unzip it first"),
        ("--hostname a;b stock.img new.img", "letters, digits"),
        ("--listen 8470 stock.img new.img", "HOST:PORT"),
        ("--listen 127.0.0.1:8470 --config web.yaml stock.img new.img", "Set `listen` there"),
        ("--listen 127.0.0.1:8470 --config bom.yaml stock.img new.img", "Set `listen` there"),
        ("--listen 127.0.0.1:8470 --config utf16 stock.img new.img", "save utf16 as UTF-8"),
        ("--password-file utf16 stock.img new.img", "save utf16 as UTF-8"),
        ("--timezone ../x stock.img new.img", "Europe/Berlin"),
        ("--ssh-key key stock.img new.img", "not a public key"),
        ("--password-file missing stock.img new.img", "no file missing"),
        ("--kit . stock.img new.img", "--target nano"),
    ],
)
@pytest.mark.usefixtures("stock_image")
def test_invalid_arguments_are_rejected_without_writing(arguments, expected_message, tmp_path):
    def get_modification_times():
        return {path: path.lstat().st_mtime_ns for path in tmp_path.iterdir()}

    (tmp_path / "web.yaml").write_text("web:\n  hosts: gate\n")
    (tmp_path / "bom.yaml").write_text("web:\r\n  hosts: gate\r\n", "utf-8-sig")
    (tmp_path / "utf16").write_text("site: Warehouse\r\n", "utf-16")
    (tmp_path / "link").symlink_to("dangling")
    run_command("mkfifo", tmp_path / "pipe")
    run_command("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", tmp_path / "key")
    expected_times = get_modification_times()
    command = (SCRIPT_DIRECTORY / "make-image.sh", *arguments.split())
    assert expected_message in run_script_expecting_error(*command, cwd=tmp_path)
    assert get_modification_times() == expected_times


def test_grow_partition_extends_only_the_root_partition(stock_image):
    original_root, *original_boot_partitions = list_partitions(stock_image)
    run_command("truncate", "--size=64M", stock_image)
    script = '. "$0" && grow_partition "$1" 1'
    for _ in range(2):  # first-boot.sh may run more than once
        run_command("bash", "-c", script, SCRIPT_DIRECTORY / "common.sh", stock_image)
        root, *boot_partitions = list_partitions(stock_image)
        assert (root["start"] + root["size"]) * 512 >= 63 << 20
        assert root | {"size": original_root["size"]} == original_root
        assert boot_partitions == original_boot_partitions


def test_password_file_is_hashed_without_its_bom_and_line_ending():
    command = (sys.executable, SCRIPT_DIRECTORY / "image/first_user.py", "hash")
    password_hash = run_command(*command, input="\ufeffa long password\r\n").stdout.strip()
    assert PasswordHasher().verify(password_hash, "a long password")
    assert "--password-file" in run_script_expecting_error(*command, input="short\n")
