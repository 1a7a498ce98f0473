"""Runs each rule on real footage, with no baseline, and prints its events.

usage: PYTHONPATH=tests python bench/rules.py FOOTAGE
"""

import cv2

from shiftwatch.inference.bundle import load_bundle
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend
from support import nuisances
from support.benchmark import create_parser
from support.rule_events import find_event_starts, find_event_starts_in_frames
from support.scenarios import Clip, extend_images, read_images

PERSON_RULE = {"type": "intrusion", "objects": ["person"]}
# Each case is a glob pattern and a rule.
CASES = (
    ("falls/fall/*", {"type": "fall"}),
    ("falls/normal/*", {"type": "fall"}),
    ("stationary/*", PERSON_RULE),
    ("ordinary/room.mp4", PERSON_RULE),
    ("ordinary/highway.mp4", PERSON_RULE),
    ("ordinary/highway.mp4", {"type": "line_crossing", "line": "road"}),
    ("stationary/*", {"type": "abandoned_object", "duration_s": 3}),
)

# Each is a file, and the start and end in seconds of one person's visit. They are model-labelled.
VISITS = (
    ("stationary/courtyard-bag.mp4", 8.7, 16),
    ("stationary/courtyard-bag.mp4", 24, 34),
    ("stationary/corridor-briefcase.mp4", 0, 10),
    ("stationary/lobby-bag.mp4", 0, 20),
    ("stationary/standing-person.mp4", 0, 12),
    ("ordinary/room.mp4", 0, 12),
)
EDITS = {"darkened": (0.25, 1, False), "slowed": (1, 1 / 3, False), "greyscale": (1, 1, True)}
"""Gain, pace, and whether colour is removed."""


def print_edited_visits(backend, footage, limit):
    for name, (gain, pace, is_grey) in list(EDITS.items())[:limit]:
        missed = []
        for file, start_s, end_s in VISITS[:limit]:
            images = read_images.__wrapped__(footage / file, start_s, end_s, pace)
            if is_grey:
                images = [
                    cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)[..., None].repeat(3, 2)
                    for image in images
                ]
            if not find_event_starts_in_frames(
                backend, Clip(backend, images, gain).frames, PERSON_RULE
            ):
                missed.append(file)
        print(
            f"{name} visits: {len(VISITS) - len(missed)} of {len(VISITS)}; missed {missed}",
            flush=True,
        )


def print_nuisances(backend, footage, limit):
    empty_images = extend_images(read_images(footage / "stationary/courtyard-bag.mp4", 4, 6), 15)
    alarms, all_nuisances = [], (*nuisances.TRANSIENT, *nuisances.PERSISTENT)
    for nuisance in all_nuisances[:limit]:
        render_image = nuisances.overlay_nuisance(
            lambda time_s: empty_images[round(10 * time_s)].copy(), nuisance
        )
        frames = Clip(backend, [render_image(index / 10) for index in range(150)]).frames
        if find_event_starts_in_frames(backend, frames, PERSON_RULE):
            alarms.append(nuisance.__name__)
    print(f"person rule in an empty yard: {len(alarms)} of {len(all_nuisances)} nuisances {alarms}")


def main():
    arguments = create_parser(__doc__).parse_args()
    backend, limit = OnnxRuntimeBackend(load_bundle()), 1 if arguments.smoke else None
    for pattern, rule in CASES[:limit]:
        paths = [path for path in arguments.footage.glob(pattern) if path.suffix == ".mp4"]
        starts_s = {
            path.stem: find_event_starts(backend, path, rule) for path in sorted(paths)[:limit]
        }
        count = sum(map(bool, starts_s.values()))
        print(f"{rule['type']}, {pattern}: {count} of {len(starts_s)} {starts_s}", flush=True)
    print_edited_visits(backend, arguments.footage, limit)
    print_nuisances(backend, arguments.footage, limit)


if __name__ == "__main__":
    main()
