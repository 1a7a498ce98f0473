"""Evaluates TAR on held-out clips."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import accuracy_score, confusion_matrix

from shiftwatch.core.arrays import Float64Array
from shiftwatch.core.csv_output import escape_csv_cell
from shiftwatch.evaluation.metrics import compute_auc_and_eer
from shiftwatch.evaluation.report import format_percent
from shiftwatch_models.data.examples import MARGIN_FRAMES, Examples, read_windows
from shiftwatch_models.networks.tar import Tar

MAX_WINDOWS_PER_CLIP = 8


@dataclass(frozen=True)
class ClassificationResult:
    classes: list[str]
    labels: list[int]
    """Each clip's true class, as an index into `classes`."""
    probabilities: Float64Array
    """(clips, classes)"""

    @property
    def summary(self) -> str:
        accuracy = format_percent(accuracy_score(self.labels, self.probabilities.argmax(axis=1)))
        is_incident = np.array(self.labels) > 0
        auc = format_percent(compute_auc_and_eer(is_incident, -self.probabilities[:, 0])["auc"])
        return f"{len(self.labels)} test clips: accuracy {accuracy}%, AUC {auc} against normal"

    def format_rows(self) -> list[list[str]]:
        """The confusion matrix with a header: a row per true class, a column per prediction."""
        predictions = self.probabilities.argmax(axis=1)
        matrix = confusion_matrix(self.labels, predictions, labels=range(len(self.classes)))
        rows = [[name, *map(str, row)] for name, row in zip(self.classes, matrix, strict=True)]
        return [["truth", *self.classes], *rows]

    def write_confusion_matrix(self, output_directory: Path) -> None:
        with (output_directory / "confusion.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerows(map(escape_csv_cell, row) for row in self.format_rows())


@torch.no_grad()
def evaluate_tar(network: Tar, examples: Examples) -> ClassificationResult:
    """A segment's probabilities are the mean over evenly spaced windows."""
    labels, probabilities = [], []
    for label, segments in examples.items():
        for segment in segments:
            clips = read_windows(segment, MAX_WINDOWS_PER_CLIP).to(network.centre.device)
            features = torch.cat([network.extract_features(clip) for clip in clips.split(1)])
            logits = network.classify_features(features[:, MARGIN_FRAMES:-MARGIN_FRAMES])
            probabilities.append(logits.softmax(1).mean(0).tolist())
            labels.append(network.classes.index(label))
    return ClassificationResult(network.classes, labels, np.array(probabilities))
