"""Writes results to standard output."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size


def print_json_array(rows: Iterable[Mapping[str, Any]]) -> None:
    """Print a JSON array with one element per line, in constant memory."""
    separator = "[\n"
    for row in rows:
        sys.stdout.write(separator + json.dumps(row))
        separator = ",\n"
    sys.stdout.write("[]\n" if separator == "[\n" else "\n]\n")


def _sanitize_cell(value: object) -> str:
    return "".join(char if char.isprintable() else "?" for char in str(value))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns without wrapping or truncation, so that ids can be copied."""
    table = [[_sanitize_cell(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = (set_cell_size(cell, width) for cell, width in zip(row, widths, strict=True))
        print("  ".join(cells).rstrip())
