"""Quick checks of the kit and the installer. trial_service.py runs them end to end."""

import json
import os
import pwd
import re
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from shiftwatch.config.loading import load_config
from support.command import require_dependency, require_program, start_daemon, wait_until
from support.scripts import (
    REPOSITORY_ROOT,
    SCRIPT_DIRECTORY,
    run_command,
    run_script_expecting_error,
)

MAKE_KIT_PATH = SCRIPT_DIRECTORY / "make-kit.sh"
KIT_LOCK_DIRECTORY = SCRIPT_DIRECTORY / "lock"
PROJECT_LOCK_DIRECTORY = REPOSITORY_ROOT / "make/locks"
PYTHON_VERSION = (REPOSITORY_ROOT / ".python-version").read_text().strip()


@pytest.fixture
def kit_build_programs():
    for name in ("curl", "unzip", "zstd"):
        require_program(name)


@pytest.mark.parametrize(
    ("lock_name", "table", "key"),
    [("runtime.txt", "project", "dependencies"), ("build.txt", "build-system", "requires")],
)
def test_locks_that_kits_install_satisfy_pyproject(lock_name, table, key):
    pyproject = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())
    lock_text = (PROJECT_LOCK_DIRECTORY / lock_name).read_text()
    locked_versions = dict(re.findall(r"(?m)^(\S+)==(\S+)", lock_text))
    for requirement in map(Requirement, pyproject[table][key]):
        version = locked_versions.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, f"{requirement}: run `make lock`"


def test_runtime_lock_has_no_architecture_marker():
    """pip evaluates markers for the machine that builds a kit, not for the kit's target."""
    assert "platform_machine" not in (PROJECT_LOCK_DIRECTORY / "runtime.txt").read_text()


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_kit_python_matches_python_version_file(architecture):
    lock_text = (KIT_LOCK_DIRECTORY / f"python-{architecture}.sha256").read_text()
    assert f"/python-{PYTHON_VERSION}." in lock_text, "run `make lock`"


def test_kit_locks_contain_no_url():
    for lock_path in [*KIT_LOCK_DIRECTORY.glob("*.txt"), *KIT_LOCK_DIRECTORY.glob("*.sha256")]:
        assert "://" not in lock_path.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_every_runtime_dependency_has_a_wheel_for_glibc_2_28(architecture, tmp_path):
    uv_path = REPOSITORY_ROOT / ".tools/uv/bin/uv"
    require_dependency(uv_path.exists(), "uv, which `make test` installs")
    run_command(
        *(uv_path, "pip", "install", "--dry-run", "--python", sys.executable),
        *("--target", tmp_path, f"--python-platform={architecture}-manylinux_2_28"),
        *("--only-binary=:all:", "--require-hashes", "-r", PROJECT_LOCK_DIRECTORY / "runtime.txt"),
    )


def test_example_configuration_has_no_effect_until_uncommented(tmp_path):
    example_path, default_config = SCRIPT_DIRECTORY / "kit/config.yaml", load_config(None)
    assert load_config(example_path) == default_config
    uncommented_text = re.sub(r"(?m)^#(?=\w|  \w|    \w)", "", example_path.read_text())
    (tmp_path / "config.yaml").write_text(uncommented_text)
    config = load_config(tmp_path / "config.yaml")
    assert config.cameras["Back Porch"].password == "p@ss/word"
    assert config.web.listen == "0.0.0.0:8470"
    assert config.retention == default_config.retention


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ((), "output directory is missing"),
        ((".",), "already exists"),
        (("a", "b"), "one output directory"),
        (("--target", "riscv", "kit"), "not a target"),
        (("kit", "--target"), "needs a value"),
        (("--wheel", "missing.whl", "kit"), "no wheel"),
    ],
)
def test_make_kit_rejects_invalid_arguments(arguments, expected_message, tmp_path):
    assert expected_message in run_script_expecting_error(MAKE_KIT_PATH, *arguments, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("kit_build_programs")
def test_make_kit_rejects_an_unwritable_output_directory(tmp_path):
    (tmp_path / "file").touch()
    assert "cannot create" in run_script_expecting_error(MAKE_KIT_PATH, tmp_path / "file/kit")


@pytest.mark.usefixtures("kit_build_programs")
def test_make_kit_rejects_a_download_with_a_wrong_checksum(tmp_path, monkeypatch):
    lock_path = KIT_LOCK_DIRECTORY / f"python-{os.uname().machine}.sha256"
    package_path = tmp_path / "mirror" / lock_path.read_text().split()[1]
    package_path.parent.mkdir(parents=True)
    package_path.write_text("other content")
    monkeypatch.setenv("SHIFTWATCH_CONDA_FORGE", (tmp_path / "mirror").as_uri())
    message = run_script_expecting_error(MAKE_KIT_PATH, tmp_path / "output/kit")
    assert "does not match its locked SHA-256" in message
    assert not list((tmp_path / "output").iterdir())


@pytest.mark.parametrize("script_name", ["install.sh", "make-kit.sh", "make-image.sh"])
def test_scripts_can_be_started_with_sh(script_name):
    message = run_script_expecting_error("sh", SCRIPT_DIRECTORY / script_name, "--a b")
    assert "--a b is not an option" in message


@pytest.mark.parametrize(
    "corruption", ["chmod -x tool", "rm link", "rm link; cp tool link", ">tool"]
)
def test_verify_kit_detects_changed_content_modes_and_links(corruption, tmp_path):
    def run_shell(script, exit_code=0):
        command = ("bash", "-c", f'. "$0"; {script}', SCRIPT_DIRECTORY / "common.sh")
        run_command(*command, cwd=tmp_path, exit_code=exit_code)

    run_shell("echo true >tool; chmod +x tool; ln -s tool link; sha256sum tool >SHA256SUMS")
    run_shell("list_links_and_executables . >LAYOUT; verify_kit .")
    run_shell(f"{corruption}; verify_kit .", exit_code=1)


SERVICE_USER_SCRIPT = """
import json, os, pwd, subprocess, sys
from shiftwatch.cli.installed import act_as_service
act_as_service(pwd.getpwnam("nobody"), [sys.argv[1]])
can_read = os.access("secret", os.R_OK)
if can_read:
    open("created", "w").close()
child_can_read = subprocess.run(["cat", "secret"], capture_output=True).returncode == 0
print(json.dumps([os.getresuid(), can_read, child_can_read, os.environ["SHIFTWATCH_DATA"]]))
"""


@pytest.mark.parametrize(
    ("command", "can_read_any_file"), [("backup", True), ("serve", False), ("check", False)]
)
def test_root_switches_to_the_service_user(command, can_read_any_file, tmp_path):
    require_dependency(os.geteuid() == 0, "root")
    (tmp_path / "secret").touch(0o600)
    service_uid = pwd.getpwnam("nobody").pw_uid
    output = run_command(sys.executable, "-c", SERVICE_USER_SCRIPT, command, cwd=tmp_path).stdout
    expected = [[service_uid] * 3, can_read_any_file, False, "/var/lib/shiftwatch"]
    assert json.loads(output) == expected
    owners = [path.stat().st_uid for path in tmp_path.glob("created")]
    assert owners == ([service_uid] if can_read_any_file else [])


@pytest.mark.slow
def test_health_check_succeeds_only_while_the_daemon_runs(tmp_path, monkeypatch):
    config_path = tmp_path / "config.yaml"
    health_check = (sys.executable, SCRIPT_DIRECTORY / "kit/health.py")
    config_path.write_text("backend: auto")
    monkeypatch.setenv("SHIFTWATCH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("SHIFTWATCH_CONFIG", str(config_path))
    assert run_command(*health_check, exit_code=1).stderr == ""
    with start_daemon(tmp_path / "data") as daemon:
        wait_until(lambda: daemon.get_status().get("running"))
        config_path.write_text(f"web:\n  listen: 127.0.0.1:{daemon.port}")
        wait_until(lambda: run_command(*health_check).stdout == "the daemon\nthe review page\n", 60)
    assert run_command(*health_check, exit_code=1).stderr == ""
