"""Command-line arguments shared by the scripts in bench/."""

import argparse
import os
from pathlib import Path


def create_parser(description, needs_footage=True):
    """Return a parser with `--smoke` and, if `needs_footage`, an optional FOOTAGE directory."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--smoke", action="store_true", help="run on minimal input; the figures are meaningless"
    )
    if needs_footage:
        default = os.environ.get("SHIFTWATCH_FOOTAGE")
        parser.add_argument(
            "footage",
            type=Path,
            nargs="?" if default else None,
            default=default,
            help="the footage directory (default: $SHIFTWATCH_FOOTAGE)",
        )
    return parser
