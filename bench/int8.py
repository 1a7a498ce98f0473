"""Compares TAR in float32 and int8: step time, and AUC on the four folds of fight clips.

usage: python bench/int8.py ARRANGED
       python bench/int8.py --smoke

ARRANGED is as for bench/accuracy.py. Each fold is calibrated on clips of the other folds.
"""

import os
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from sklearn.metrics import roc_auc_score

from shiftwatch.features.model_inputs import TAR_INPUT_BUILDERS
from shiftwatch.inference.bundle import load_bundle
from shiftwatch_models.data.augmentation import read_clip
from shiftwatch_models.data.cache import cache_video

RECEPTIVE_FIELD_FRAMES = 36


def create_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def run_clip(session, graph, segment, times_s):
    """Returns the inputs and log odds of the step that classifies the segment's centre."""
    states = [np.zeros(shape, np.float32) for shape in graph.states]
    start = (segment.length - RECEPTIVE_FIELD_FRAMES) // 2
    for image in read_clip(segment, start, RECEPTIVE_FIELD_FRAMES):
        inputs = {f"state{index}": state for index, state in enumerate(states)}
        inputs["frame"] = TAR_INPUT_BUILDERS[graph.normalisation](image)[None]
        started_s = time.process_time()
        logits, *states = session.run(None, inputs)
        times_s.append(time.process_time() - started_s)
    return inputs, logits[0, 1] - logits[0, 0]


def create_sessions(bundle, calibration_videos, directory):
    graph = bundle.manifest.tar
    float_path, int8_path = directory / "float32.onnx", directory / "int8.onnx"
    onnx.save(onnx.load(bundle.directory / graph.file), float_path)
    float_session = create_session(float_path)
    segments = (cache_video(video, graph.normalisation, directory) for video in calibration_videos)
    calibration_inputs = (run_clip(float_session, graph, segment, [])[0] for segment in segments)
    quantization.quantize_static(
        float_path,
        int8_path,
        SimpleNamespace(get_next=lambda: next(calibration_inputs, None)),
        quantization.QuantFormat.QOperator,
        op_types_to_quantize=["Conv", "Clip"],
        per_channel=True,
        reduce_range=True,  # processors without VNNI would saturate
        activation_type=quantization.QuantType.QUInt8,
    )
    return {"float32": float_session, "int8": create_session(int8_path)}


def list_folds(dataset_directory):
    """Yields each fold's bundle, calibration videos and test videos."""
    for fold in "1234":
        training_videos = sorted(dataset_directory.glob(f"without-{fold}/*/*fi[0-9]*.mp4"))
        test_videos = sorted(dataset_directory.glob(f"fold-{fold}/*/*.mp4"))
        yield load_bundle(dataset_directory / f"bundle-{fold}"), training_videos[::5], test_videos


def main(folds, temporary_directory):
    labels, log_odds, times_s = [], defaultdict(list), defaultdict(list)
    for bundle, calibration_videos, test_videos in folds:
        sessions = create_sessions(bundle, calibration_videos, temporary_directory)
        for video in test_videos:
            labels.append(video.parent.name == "fight")
            segment = cache_video(video, bundle.manifest.tar.normalisation, temporary_directory)
            for name, session in sessions.items():
                _, value = run_clip(session, bundle.manifest.tar, segment, times_s[name])
                log_odds[name].append(value)
    for name, values in log_odds.items():
        auc = 100 * roc_auc_score(labels, values)
        error = np.abs(np.subtract(values, log_odds["float32"])).mean()
        step_ms = 1000 * statistics.median(times_s[name])
        print(f"{name}: {step_ms:.2f} ms, AUC {auc:.1f}, mean log odds error {error:.2f}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--smoke"]:
        clips_directory = Path(os.environ["SHIFTWATCH_FOOTAGE"], "cctv-fights")
        videos = [min((clips_directory / label).iterdir()) for label in ("fight", "normal")]
        selected_folds = [(load_bundle(), videos, videos)]
    else:
        selected_folds = list_folds(Path(sys.argv[1]))
    with TemporaryDirectory() as directory_name:
        main(selected_folds, Path(directory_name))
