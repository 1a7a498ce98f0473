"""Times `scan` with 32 zones and rules, on a drawn crowd of 50 and on 1080p video.

Every zone has an intrusion rule, so many events are open at once.
"""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import yaml
from speed import run_ffmpeg, time_command

from shiftwatch.demo.video import encode_video
from support.benchmark import create_parser
from support.command import run_shiftwatch
from support.synthetic_frames import create_texture
from support.tracking import draw_person

BACKGROUND = cv2.resize(cv2.merge([create_texture(0, (90, 160)) // 3 + 100] * 3), (640, 360))


def render_crowd(time_s):
    image = BACKGROUND.copy()
    for index in range(50 if time_s > 0.5 else 0):
        row, column = divmod(index, 10)
        speed = (0.03 + 0.004 * row) * (-1) ** row
        draw_person(image, (0.1 * column + speed * time_s) % 1, 0.17 + 0.19 * row, 0.1)
    return image


def write_config(path, zone_count, privacy):
    angles = [index * math.tau / 12 for index in range(12)]
    zones = {
        f"zone {index}": [
            [
                (index % 8 + 0.5 + math.cos(angle) / 2) / 8,
                (index // 8 + 0.5 + math.sin(angle) / 2) / 4,
            ]
            for angle in angles
        ]
        for index in range(zone_count)
    }
    rules = {name: {"type": "intrusion", "zone": name} for name in zones}
    camera = {"url": "rtsp://127.0.0.1/unused", "zones": zones, "rules": rules, "privacy": privacy}
    path.write_text(yaml.safe_dump({"cameras": {"a": camera}}))


def main():
    arguments = create_parser(__doc__).parse_args()
    duration_s = 1 if arguments.smoke else 30
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        crowd_path, large_path = directory / "crowd.mp4", directory / "1080p.mp4"
        encode_video(crowd_path, render_crowd, duration_s)
        source = "-i", arguments.footage / "ordinary/avenue-11.mp4", "-t", duration_s
        run_ffmpeg(*source, "-s", "1920x1080", "-preset", "veryfast", "-b:v", "4M", large_path)
        settings = [(0, []), (32, []), (32, [[[0, 0], [0.2, 0], [0.2, 0.2], [0, 0.2]]])]
        for path in (crowd_path,) if arguments.smoke else (crowd_path, large_path):
            for index, (zone_count, privacy) in enumerate(settings[2 * arguments.smoke :]):
                config_path = directory / "config.yaml"
                write_config(config_path, zone_count, privacy)
                options = path, "--camera", "a", "--data", directory / f"{path.stem}-{index}"
                run_shiftwatch("learn", *options)
                title = f"{path.stem}, {zone_count} zones, {len(privacy)} privacy mask(s)"
                time_command(title, "scan", *options, "--config", config_path, video_s=duration_s)


if __name__ == "__main__":
    main()
