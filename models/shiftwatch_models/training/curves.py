"""Writes learning curves as CSV and SVG."""

import csv
from pathlib import Path

from matplotlib.figure import Figure

HELD_OUT_PREFIX = "held_out_"
Curves = list[dict[str, float]]
"""One row per validation: `step`, the training metrics, and those with HELD_OUT_PREFIX."""


def write_curves(curves: Curves, output_directory: Path) -> None:
    if not curves:
        return
    columns = {name: [row[name] for row in curves] for name in curves[0]}
    with (output_directory / "curves.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(curves)
    steps = columns.pop("step")
    metric_names = [name for name in columns if not name.startswith(HELD_OUT_PREFIX)]
    figure = Figure(figsize=(6, 2.5 * len(metric_names)), layout="constrained")
    for index, name in enumerate(metric_names, 1):
        axes = figure.add_subplot(len(metric_names), 1, index, xlabel="step", ylabel=name)
        axes.plot(steps, columns[name], ".-", label="Training")
        if held_out_values := columns.get(HELD_OUT_PREFIX + name):
            axes.plot(steps, held_out_values, ".-", label="Held out")
        axes.legend()
    figure.savefig(output_directory / "curves.svg")
