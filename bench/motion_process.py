"""Runs Debian's `motion` on one camera, with its HTTP servers disabled.

As a script, it measures the CPU usage of `motion` alone on the synthetic scene.
"""

import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from shiftwatch.demo.scene import SquareScene, create_walkers
from support.benchmark import create_parser
from support.camera import FakeCamera, encode_recording
from support.command import wait_until
from support.process_usage import read_cpu_time_s


@contextmanager
def start_motion(url: str, size: tuple[int, int], output_directory: Path, **settings):
    """Yield the process. Options that are not in `settings` keep motion's defaults."""
    settings = {
        "netcam_url": url,
        "width": size[0],
        "height": size[1],
        "framerate": 10,
        "target_dir": output_directory,
        "webcontrol_port": 0,
        "stream_port": 0,
        "log_level": 1,
    } | settings
    config_path = output_directory / "motion.conf"
    config_path.write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    process = subprocess.Popen(["motion", "-n", "-c", config_path], stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def main():
    is_smoke = create_parser(__doc__, needs_footage=False).parse_args().smoke
    duration_s = 1 if is_smoke else 30
    size = (640, 360)
    scene = SquareScene(create_walkers(duration_s, seed=1))
    with (
        TemporaryDirectory() as temporary_directory,
        FakeCamera(encode_recording(scene.render_image, duration_s, size)) as camera,
        start_motion(camera.url, size, Path(temporary_directory), movie_output="off") as process,
    ):
        wait_until(lambda: camera.sent_count)
        start_cpu_s = read_cpu_time_s(process.pid)
        time.sleep(duration_s)
        cpu_fraction = (read_cpu_time_s(process.pid) - start_cpu_s) / duration_s
    print(f"RESULT `motion`: {cpu_fraction:.1%} of one core")


if __name__ == "__main__":
    main()
