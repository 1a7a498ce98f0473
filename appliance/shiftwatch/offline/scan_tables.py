"""The CSV files of `scan --scores` and `scan --tracks`."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from shiftwatch.core.csv_output import escape_csv_cell
from shiftwatch.scoring.results import FrameResult
from shiftwatch.store.file_sink import decode_path

type Row = Sequence[object]


@dataclass(frozen=True)
class ScanTable:
    """Every row starts with the columns `file` and `time_s`."""

    columns: tuple[str, ...]
    build_rows: Callable[[FrameResult], list[Row]]


def _build_score_rows(result: FrameResult) -> list[Row]:
    values = (result.score, result.regularity, result.p_anomaly)
    return [(*(f"{value:.6f}" for value in values), result.frame.index, result.event_kind)]


def _build_track_rows(result: FrameResult) -> list[Row]:
    return [
        (track.track_id, track.object_class, *(f"{edge:.4f}" for edge in track.box))
        for track in result.tracks
    ]


SCORE_TABLE = ScanTable(("score", "regularity", "p_anomaly", "frame", "event"), _build_score_rows)
TRACK_TABLE = ScanTable(("track_id", "class", "left", "top", "right", "bottom"), _build_track_rows)


@contextmanager
def open_scan_tables(
    tables: dict[Path, ScanTable],
) -> Iterator[Callable[[Path, FrameResult], None]]:
    """Yields a function that takes a video's path and one result, and writes its rows."""
    with ExitStack() as stack:
        writers = []
        for path, table in tables.items():
            file = stack.enter_context(path.open("w", newline="", encoding="utf-8"))
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(("file", "time_s", *table.columns))
            writers.append((writer, table))

        def write_result(video_path: Path, result: FrameResult) -> None:
            for writer, table in writers:
                prefix = (escape_csv_cell(decode_path(video_path)), f"{result.frame.time_s:.3f}")
                writer.writerows((*prefix, *row) for row in table.build_rows(result))

        yield write_result
