"""The score timeline and the ROC curve."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from sklearn.metrics import auc

from shiftwatch.evaluation.metrics import apply_paper_protocol, compute_roc, find_runs
from shiftwatch.evaluation.traces import Trace
from shiftwatch.scoring.alarm import ALARM_SCORE

MAX_PLOTTED_SCORE = 3.0
ROW_HEIGHT_INCHES = 1.2


def _save_svg(figure: Figure, path: Path) -> None:
    # Text is stored as text, so glyphs that matplotlib's font lacks are drawn by the viewer.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(path)


def plot_timeline(traces: Sequence[Trace], path: Path) -> None:
    """Plot one row per trace: its score, labelled incidents and flagged frames over time."""
    height_inches = ROW_HEIGHT_INCHES * (len(traces) + 0.6)
    figure = Figure(figsize=(10, height_inches))
    # Fixed margins: a layout engine takes minutes for a data set of hundreds of clips.
    margin = 0.6 / height_inches
    layout = {"left": 0.04, "right": 0.98, "top": 1 - margin, "bottom": margin, "hspace": 0.8}
    rows = figure.subplots(len(traces), squeeze=False, gridspec_kw=layout)[:, 0]
    for axes, trace in zip(rows, traces, strict=True):
        title = "".join(char if char.isprintable() else "?" for char in trace.name)
        axes.set_title(title, loc="left", fontsize=10, parse_math=False)
        axes.set_ylim(0, MAX_PLOTTED_SCORE)
        axes.axhline(ALARM_SCORE, color="grey", linewidth=0.7)
        for run in find_runs(trace.truth):
            axes.axvspan(*trace.time_s[run][[0, -1]], color="mistyrose")
        for run in find_runs(trace.flagged):
            axes.axvspan(*trace.time_s[run][[0, -1]], ymax=0.06, color="tab:orange")
        axes.plot(trace.time_s, np.minimum(trace.score, MAX_PLOTTED_SCORE))
    rows[-1].set_xlabel("Time (s)")
    legend = "Blue: score. Grey: alarm level. Pink: labelled incidents. Orange: events."
    figure.suptitle(legend, y=1 - margin / 6, fontsize=10)
    _save_svg(figure, path)


def plot_roc_curves(traces: Sequence[Trace], path: Path) -> None:
    """Plot the frame-level ROC curves of the live protocol and the paper protocol."""
    truth = np.concatenate([trace.truth for trace in traces])
    protocol_scores = {
        "Live": [trace.score for trace in traces],
        "Paper": [apply_paper_protocol(trace.score) for trace in traces],
    }
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    axes.plot([0, 1], [0, 1], color="grey", linewidth=0.7, label="Chance")
    for protocol, scores in protocol_scores.items():
        if curve := compute_roc(truth, np.concatenate(scores)):
            axes.plot(*curve, label=f"{protocol} protocol: AUC {100 * auc(*curve):.1f}")
    axes.legend(loc="lower right")
    _save_svg(figure, path)
