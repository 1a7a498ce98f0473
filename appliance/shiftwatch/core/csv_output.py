"""CSV output that is safe from formula injection."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO


def escape_csv_cell(value: object) -> object:
    """Prefixes an apostrophe to text that a spreadsheet would evaluate as a formula.

    A list of words becomes one cell.
    """
    if isinstance(value, list):
        value = " ".join(value)
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def write_csv(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([escape_csv_cell(row[name]) for name in columns] for row in rows)
