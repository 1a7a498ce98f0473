"""Evaluates TAR's variants on a frozen ImageNet backbone. Prints docs/papers.md's tables.

usage: python bench/tar_variants.py FOOTAGE CACHE
       python bench/tar_variants.py --smoke

Each clip is tested once, in four folds that are grouped by source.
"""

import csv
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch

from shiftwatch.evaluation.label_table import read_label_table
from shiftwatch_models.data.examples import MARGIN_FRAMES, find_examples, read_windows
from shiftwatch_models.networks.tar import Tar
from shiftwatch_models.training.evaluation import MAX_WINDOWS_PER_CLIP, ClassificationResult
from shiftwatch_models.training.head import fit_head

FOLD_COUNT = 4
VARIANTS = ({}, {"shift": False}, {"form": "colour"}, {"backbone": "resnet50"})
LABEL_TABLES = {
    "fight": "cctv-fights/clips.csv",
    "fall": "falls/clips.csv",
    "accident": "road-accidents/labels.csv",
}


class Example(NamedTuple):
    dataset: str
    label: str
    fold: int
    features: torch.Tensor
    """(windows, frames, features)"""


def read_folds(footage_directory, dataset):
    """Returns (clip, fold) pairs. Folds are by source for fights and falls, else by index."""
    with (footage_directory / LABEL_TABLES["fight"]).open() as table:
        folds = {row["source"]: int(row["fold"]) - 1 for row in csv.DictReader(table)}
    folds |= {f"subject{fold + 1}": fold for fold in range(FOLD_COUNT)}
    clips = read_label_table(footage_directory / LABEL_TABLES[dataset]).clips
    return [(clip, folds.get(clip.source, index % FOLD_COUNT)) for index, clip in enumerate(clips)]


def extract_examples(network_options, dataset, clips_with_folds, cache_directory):
    backbone = Tar(["normal", dataset], **network_options, imagenet=True).eval()
    for fold in range(FOLD_COUNT):
        clips = [clip for clip, clip_fold in clips_with_folds if clip_fold == fold]
        for label, segments in find_examples(clips, backbone.form, cache_directory).items():
            for segment in segments:
                windows = read_windows(segment, MAX_WINDOWS_PER_CLIP).split(1)
                features = torch.cat([backbone.extract_features(window) for window in windows])
                yield Example(dataset, label, fold, features[:, MARGIN_FRAMES:-MARGIN_FRAMES])


def fit_balanced_head(network, examples, rng):
    """Oversamples each class to the size of the largest."""
    by_class = []
    for label in network.classes:
        features = torch.cat([example.features for example in examples if example.label == label])
        by_class.append(network.pool_features(features))
    max_count = max(map(len, by_class))
    balanced = [rows[np.resize(rng.permutation(len(rows)), max_count)] for rows in by_class]
    labels = torch.arange(len(network.classes)).repeat_interleave(max_count)
    fit_head(network, torch.cat(balanced), labels)


def cross_validate(network, examples):
    rng = np.random.default_rng(0)
    probabilities = np.zeros((len(examples), len(network.classes)))
    for fold in sorted({example.fold for example in examples}):
        fit_balanced_head(network, [example for example in examples if example.fold != fold], rng)
        for index, example in enumerate(examples):
            if example.fold == fold:
                logits = network.classify_features(example.features)
                probabilities[index] = logits.softmax(1).mean(0).numpy()
    labels = [network.classes.index(example.label) for example in examples]
    return ClassificationResult(network.classes, labels, probabilities)


def compare_variants(variants, clips_with_folds, cache_directory):
    for options in variants:
        examples = list(extract_examples(options, "fight", clips_with_folds, cache_directory))
        for variance in (True, False):
            network = Tar(["normal", "fight"], **options, variance=variance)
            summary = cross_validate(network, examples).summary
            print(options, f"variance filter {variance}:", summary, flush=True)


def evaluate_four_classes(footage_directory, cache_directory):
    examples = []
    for dataset in LABEL_TABLES:
        clips_with_folds = read_folds(footage_directory, dataset)
        examples += extract_examples({}, dataset, clips_with_folds, cache_directory)
    result = cross_validate(Tar(["normal", *LABEL_TABLES]), examples)
    print("Four classes:", result.summary, *result.format_rows(), sep="\n")
    for dataset in LABEL_TABLES:
        selected = [(example.dataset, example.label) == (dataset, "normal") for example in examples]
        predictions = result.probabilities[selected].argmax(axis=1)
        counts = np.bincount(predictions, minlength=len(result.classes))
        print(f"normal clips of the {dataset} dataset:", counts, flush=True)


def run_smoke_test():
    """Uses one clip per class from each of two folds."""
    clips_with_folds = read_folds(Path(os.environ["SHIFTWATCH_FOOTAGE"]), "fight")
    subset = {(bool(clip.incidents), fold % 2): (clip, fold % 2) for clip, fold in clips_with_folds}
    with TemporaryDirectory() as cache_directory:
        compare_variants(VARIANTS[:1], list(subset.values()), Path(cache_directory))


def main(footage_directory, cache_directory):
    compare_variants(VARIANTS, read_folds(footage_directory, "fight"), cache_directory)
    evaluate_four_classes(footage_directory, cache_directory)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    if sys.argv[1:] == ["--smoke"]:
        run_smoke_test()
    else:
        main(*map(Path, sys.argv[1:]))
