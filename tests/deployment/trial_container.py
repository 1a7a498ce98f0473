"""`make trial-container`: the CPU image and an install from a checkout, on a minimal Debian."""

import json
import shutil

import pytest

from support.command import list_events
from support.scripts import TRIAL_DIRECTORY, copy_debian_root, run_command

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture
def debian_root(tmp_path):
    yield copy_debian_root(tmp_path / "debian")
    shutil.rmtree(tmp_path)


def build_cpu_image(buildah, debian_root):
    """Builds the image `cpu` on `debian_root`, and returns its Docker configuration."""
    base_container = run_command(*buildah, "from", "scratch").stdout.strip()
    run_command(*buildah, "add", base_container, debian_root, "/")
    run_command(
        *buildah, "config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", base_container
    )
    run_command(*buildah, "commit", "--rm", base_container, "localhost/base")
    options = ("--isolation", "chroot", "--pull-never", "--format", "docker", "--tag", "cpu")
    options += ("--build-arg", "BASE=localhost/base", "--file", "docker/Dockerfile")
    run_command(*buildah, "bud", *options, ".", cwd=TRIAL_DIRECTORY / "source")
    return json.loads(run_command(*buildah, "inspect", "cpu").stdout)["Docker"]["config"]


def test_cpu_image_scans_a_video_and_passes_its_health_check(debian_root, videos, tmp_path):
    buildah = ("buildah", "--root", tmp_path / "images", "--runroot", tmp_path / "run")
    buildah += ("--storage-driver", "vfs")
    image_config = build_cpu_image(buildah, debian_root)

    data_directory = shutil.copytree(videos, tmp_path / "data")
    run_command("chown", "-R", "8470", data_directory)
    container = run_command(*buildah, "from", "--pull-never", "cpu").stdout.strip()
    volume = f"{data_directory}:/var/lib/shiftwatch"
    in_container = (*buildah, "run", "--isolation", "chroot", "-v", volume, container)
    assert run_command(*in_container, "id", "-u").stdout == "8470\n"
    for command, video_name in (("learn", "ordinary.mp4"), ("scan", "runner.mp4")):
        video_path = f"/var/lib/shiftwatch/{video_name}"
        run_command(*in_container, "shiftwatch", command, video_path, "--camera", "Square")

    health_check = " ".join(image_config["Healthcheck"]["Test"][1:])
    default_command = " ".join(image_config["Entrypoint"] + image_config["Cmd"])
    script = f"""
        ! {health_check} || exit 1
        {default_command} &
        until {health_check}; do sleep 1; done
        kill $!; wait $!"""
    # The default command listens on 0.0.0.0, so it runs in its own network namespace.
    in_namespace = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
    result = run_command(*in_namespace, *in_container, "sh", "-c", script, timeout=120)
    assert "the daemon" in result.stdout
    assert [event["kind"] for event in list_events(data_directory)] == ["anomaly"]


def test_checkout_installs_without_a_system_python(debian_root):
    in_container = ("systemd-nspawn", "--quiet", "--register=no", "--keep-unit", "--console=pipe")
    in_container += ("--directory", debian_root, f"--bind-ro={TRIAL_DIRECTORY / 'source'}:/mnt")
    run_command(*in_container, "/mnt/systemd/install.sh", "--no-start")
    assert "valid, with 0 cameras" in run_command(*in_container, "shiftwatch", "check").stdout
    installed_names = {path.name for path in (debian_root / "opt/shiftwatch").iterdir()}
    assert installed_names == {"current", "releases"}
