"""Measures the figures in docs/speed.md.

usage: PYTHONPATH=tests python bench/speed.py FOOTAGE [PART...]
"""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from support.benchmark import create_parser
from support.command import SHIFTWATCH

BUSY_VIDEO = "ordinary/avenue-10.mp4"
VIDEO_FORMATS = (("1920x1080", "libx264"), ("1920x1080", "libx265"), ("3840x2160", "libx264"))


def time_command(title, *arguments, video_s=None):
    """Run `shiftwatch`, and print its wall time, CPU time and peak memory."""
    started_s = time.monotonic()
    command = [*SHIFTWATCH, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, exit_status, usage = os.wait4(process.pid, 0)
    elapsed_s = time.monotonic() - started_s
    assert not exit_status, f"failed: {command}"
    speed = f", {video_s / elapsed_s:.1f}x real time" if video_s else ""
    print(
        f"RESULT {title}: {elapsed_s:.2f} s{speed}, {usage.ru_utime + usage.ru_stime:.1f} s "
        f"of CPU, {usage.ru_maxrss * 1024 / 1e6:.0f} MB",
        flush=True,
    )


def run_ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-y", "-v", "error", *map(str, arguments)], check=True)


@dataclass(frozen=True)
class SpeedBenchmark:
    footage_directory: Path
    work_directory: Path
    is_smoke: bool

    def time_on_video(self, title, command, duration_s, *options, source_path=None):
        """Time `command` on `source_path` (by default the busy video), looped to `duration_s`."""
        duration_s = 1 if self.is_smoke else duration_s
        source_path = source_path or self.footage_directory / BUSY_VIDEO
        path = self.work_directory / f"{source_path.stem}-{duration_s}.mp4"
        run_ffmpeg("-stream_loop", -1, "-i", source_path, "-t", duration_s, "-c", "copy", path)
        options += ("--data", self.work_directory / "data")
        time_command(f"{title}, {duration_s} s", command, path, *options, video_s=duration_s)

    def run_script(self, name):
        """A separate process: a child's peak memory starts at its parent's, which stays small."""
        script = Path(__file__).with_name(name)
        subprocess.run([sys.executable, script, self.footage_directory], check=True)

    def measure_analysis(self):
        self.run_script("analysis_speed.py")

    def measure_rules(self):
        self.run_script("busy_rules.py")

    def measure_live_cameras(self):
        self.run_script("daemon_load.py")

    def measure_file_commands(self):
        time_command("--help", "--help")
        self.time_on_video("learn", "learn", 60, "--camera", "a")
        for duration_s in (60,) if self.is_smoke else (60, 600):
            self.time_on_video("scan", "scan", duration_s, "--camera", "a")
            self.time_on_video("scan with no baseline", "scan", duration_s)

    def measure_training_commands(self):
        directory = self.work_directory
        # These take minutes on any input; smoke mode only checks that their options parse.
        extra_options = ("--help",) if self.is_smoke else ()
        ped2 = self.footage_directory / "ucsd-ped2"
        options = ("--out", directory, "--data", directory / "data", *extra_options)
        time_command("evaluate Ped2", "evaluate", ped2, *options, video_s=456)
        command = ("train", "tar", self.footage_directory / "cctv-fights", "--from", "default")
        options = ("--max-steps", 50, "--hold-out", 0, "--cache", directory / "cache")
        for cache_state in ("cold", "warm"):
            title = f"train tar, 50 steps, {cache_state} cache"
            output_option = ("--out", directory / cache_state)
            time_command(title, *command, *options, *output_option, *extra_options)
        time_command("export", "export", "--out", directory / "bundle", *extra_options)

    def measure_video_formats(self):
        for size, codec in VIDEO_FORMATS[:1] if self.is_smoke else VIDEO_FORMATS:
            path = self.work_directory / f"{size}-{codec}.mp4"
            source = ("-i", self.footage_directory / BUSY_VIDEO, "-t", 0.2 if self.is_smoke else 10)
            encoding = ("-c:v", codec, "-preset", "superfast", "-x265-params", "log-level=0")
            run_ffmpeg(*source, "-s", size, *encoding, path)
            title = f"learn, {path.stem}, 25 fps"
            self.time_on_video(title, "learn", 60, "--camera", path.stem, source_path=path)

    def measure_long_scan(self):
        self.time_on_video("scan with no baseline", "scan", 3600)


PARTS = {
    "analysis": SpeedBenchmark.measure_analysis,
    "files": SpeedBenchmark.measure_file_commands,
    "training": SpeedBenchmark.measure_training_commands,
    "formats": SpeedBenchmark.measure_video_formats,
    "rules": SpeedBenchmark.measure_rules,
    "hour": SpeedBenchmark.measure_long_scan,
    "live": SpeedBenchmark.measure_live_cameras,
}
SMOKE_PARTS = ("files", "training", "formats")  # the scripts have their own smoke modes


def main():
    parser = create_parser(__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    arguments = parser.parse_args()
    for part in arguments.parts or (SMOKE_PARTS if arguments.smoke else PARTS):
        with TemporaryDirectory() as work_directory:
            PARTS[part](SpeedBenchmark(arguments.footage, Path(work_directory), arguments.smoke))


if __name__ == "__main__":
    main()
