"""Parses the label CSV file, in the dialects that spreadsheets write."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from shiftwatch.config.base import normalize_name
from shiftwatch.core.arrays import BoolArray
from shiftwatch.core.errors import UserError
from shiftwatch.core.records import NORMAL_LABEL
from shiftwatch.evaluation.ground_truth import Incident, LabelledClip, LabelledSet

MAX_FILE_BYTES = 20_000_000
MAX_PREAMBLE_LINES = 50
DELIMITERS = ",;\t|"
_RANGE_COLUMNS = (("first_frame", "last_frame"), ("start_s", "end_s"))


def _normalize_column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _read_rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield (line number, row) for each data row."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_FILE_BYTES // 10**6} MB for labels")
    try:
        # Line endings are kept, so the CSV reader sees a line break inside a quoted cell.
        lines = io.StringIO(path.read_text("utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'") from None
    header_index, delimiter, header = _find_header(path, lines)
    _check_header(path, header)
    reader = csv.reader(lines[header_index:], delimiter=delimiter, skipinitialspace=True)
    next(reader)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error("the row has more cells than the header")
            row = dict(zip(header, map(str.strip, cells), strict=False))
            is_repeated_header = _normalize_column_name(row.get("file", "")) == "file"
            if any(row.values()) and not is_repeated_header:
                yield header_index + reader.line_num, row
    except csv.Error as error:
        raise UserError(f"{path}, line {header_index + reader.line_num}: {error}") from None


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the index, delimiter and columns of the first line that has `file` and `label`."""
    for index, delimiter in product(range(min(len(lines), MAX_PREAMBLE_LINES)), DELIMITERS):
        reader = csv.reader(lines[index:], delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            header = [_normalize_column_name(name) for name in next(reader)]
            if {"file", "label"} <= set(header):
                return index, delimiter, header
    raise UserError(f"{path} needs a header such as: file,label,first_frame,last_frame")


def _check_header(path: Path, header: list[str]) -> None:
    """Reject unrecognized range columns, which would make each whole file an incident."""
    column_names = [name for name in header if name]
    if len(set(column_names)) < len(column_names):
        raise UserError(f"{path} has two columns of the same name")
    has_range_columns = any(set(pair) <= set(header) for pair in _RANGE_COLUMNS)
    range_pattern = "first|last|start|end|frame|from|begin|time"
    if not has_range_columns and any(re.search(range_pattern, name) for name in header):
        raise UserError(
            f"{path} needs the columns first_frame and last_frame, or start_s and end_s"
        )


def _parse_incident(row: dict[str, str]) -> Incident:
    try:
        label = normalize_name(row["label"].lower())  # training may turn it into an event label
    except ValueError as error:
        raise ValueError(f"the label {row['label']!r} is invalid: {error}") from None
    for first, last in _RANGE_COLUMNS:
        if row.get(first) or row.get(last):
            in_seconds = first == "start_s"
            start, end = (
                _parse_number(row.get(name, ""), name, in_seconds) for name in (first, last)
            )
            if start > end:
                raise ValueError(f"{first} is after {last}")
            return Incident(start, end, in_seconds, label)
    return Incident(0, math.inf, label=label)


def _parse_number(text: str, name: str, in_seconds: bool) -> float:
    """Frame indices are integers, so 1,200 and 1.200 are 1200. In seconds, 1,200 is ambiguous."""
    seconds_pattern = r"((?:\d+(?:\.\d*|,\d\d?)?|\.\d+)(?:[eE][+-]?\d\d?)?)(?:\s?s)?"
    if in_seconds and (match := re.fullmatch(seconds_pattern, text)):
        return float(match[1].replace(",", "."))
    if not in_seconds and re.fullmatch(r"\d+([.,]00?)?|[1-9]\d{0,2}([.,\s']\d{3})+", text):
        return float(re.sub(r"[.,]00?$|\D", "", text))
    example = "seconds, such as 12.5" if in_seconds else "a frame number, such as 120"
    raise ValueError(f"{name} is '{text}', but should be {example}")


def _load_masks(archive_path: Path, name: str) -> BoolArray:
    with np.load(archive_path) as masks:
        return np.asarray(masks[name], bool)


def read_label_table(path: Path) -> LabelledSet:
    incidents: dict[Path, list[Incident]] = defaultdict(list)
    sources = {}
    for line_number, row in _read_rows(path):
        try:
            video = path.parent / row.get("file", "").replace("\\", "/")
            if not row.get("file"):
                raise ValueError("the file column is empty")
            if not video.is_file():
                raise ValueError(f"there is no video {video}")
            if not row.get("label"):
                raise ValueError("the label is empty; use 'normal' for a video with no incident")
            is_normal = row["label"].lower() == NORMAL_LABEL
            incidents[video] += [] if is_normal else [_parse_incident(row)]
            sources[video] = row.get("source", "").lower()
        except (ValueError, OSError) as error:
            raise UserError(f"{path}, line {line_number}: {error}") from None
    if not incidents:
        raise UserError(f"{path} names no videos")
    archive_path = path.with_name("masks.npz")
    mask_names = set()
    if archive_path.is_file():
        with np.load(archive_path) as masks:
            mask_names = set(masks.files)
    return LabelledSet(
        [
            LabelledClip(
                video,
                tuple(video_incidents),
                partial(_load_masks, archive_path, video.stem)
                if video.stem in mask_names
                else None,
                sources[video],
            )
            for video, video_incidents in incidents.items()
        ]
    )
