"""Marks one Ped2 cyclist false at a time, and counts the later events that it suppresses.

usage: PYTHONPATH=tests python bench/suppression.py FOOTAGE
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.inference.bundle import load_bundle
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend
from shiftwatch.offline.analyzer import OfflineAnalyzer
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.store.database import Database
from shiftwatch.store.suppression import load_examples
from shiftwatch.video.files import VideoFile
from support.benchmark import create_parser
from support.sinks import CollectingSink
from support.store_fixtures import add_event

# Model-labelled: the test clips whose only incident is cycling, and those with another.
CYCLIST_CLIPS = (1, 2, 3, 5, 6, 9, 10, 11)
OTHER_CLIPS = {4: "van", 7: "skater and cyclist", 8: "skater and cyclists", 12: "skater"}


def scan_clips(directory, limit):
    """Returns each clip's events, by its number."""
    analyzer, baseline = (
        OfflineAnalyzer(OnnxRuntimeBackend(load_bundle()), AnalysisConfig()),
        Baseline(),
    )
    analyzer.update_baseline(sorted(directory.glob("train/*.mp4"))[:limit], baseline)
    events_by_clip = {}
    for number, path in enumerate(sorted(directory.glob("test/*.mp4"))[:limit], 1):
        sink = CollectingSink()
        with VideoFile(path) as video:
            list(analyzer.scan_video(video, baseline, "Porch", sink))
        events_by_clip[number] = list(sink.values())
    return events_by_clip


def print_suppression(events_by_clip):
    repeats, losses = [], dict.fromkeys(OTHER_CLIPS.values(), 0)
    examples = [
        (number, event) for number in CYCLIST_CLIPS for event in events_by_clip.get(number, [])
    ]
    for example_number, example in examples:
        with TemporaryDirectory() as directory, Database(Path(directory), create=True) as database:
            columns = {name: getattr(example, name) for name in ("label", "score", "descriptors")}
            add_event(database, frames=0, verdict="false", **columns)
            with database.open_connection() as connection:
                index = load_examples(connection, "Porch")
                for number, events in events_by_clip.items():
                    are_quiet = [
                        bool(index.find_suppressor(item.label, item.score, item.descriptors))
                        for item in events
                    ]
                    if number in OTHER_CLIPS:
                        losses[OTHER_CLIPS[number]] += bool(events) and all(are_quiet)
                    elif number != example_number:
                        repeats += are_quiet
    print(f"{sum(repeats)} of {len(repeats)} repeats are quiet. Lost, of {len(examples)}: {losses}")


def main():
    arguments = create_parser(__doc__).parse_args()
    print_suppression(scan_clips(arguments.footage / "ucsd-ped2", 1 if arguments.smoke else None))


if __name__ == "__main__":
    main()
