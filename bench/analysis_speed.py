"""Single-thread time per frame: the pipeline, and the papers' networks in PyTorch and ONNX."""

import io
import statistics
import time
import warnings
from collections import defaultdict
from itertools import batched, islice

import numpy as np
import onnxruntime
import torch

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.features.model_inputs import (
    WINDOW_FRAMES,
    build_grey_input,
    build_tar_colour_input,
    scale_colour_image,
)
from shiftwatch.inference.bundle import load_bundle
from shiftwatch.inference.onnx_runtime import OnnxRuntimeBackend
from shiftwatch.pipeline import Pipeline
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.scorer import LearningMode
from shiftwatch.video.files import VideoFile
from shiftwatch.video.sampling import Scaler
from shiftwatch.worker.frame_queue import MAX_BATCH_FRAMES
from shiftwatch_models.networks.autoencoder import Autoencoder
from shiftwatch_models.networks.tar import ShiftedBlock, Tar
from support.benchmark import create_parser

VIDEOS = ("ordinary/avenue-10.mp4", "ordinary/highway.mp4")


class ClipTar(Tar):
    """TAR as published: it takes a whole clip, and the temporal shift pads with zeros."""

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            if isinstance(block, ShiftedBlock):
                fold, zeros = block.fold, torch.zeros_like(x[:1, : block.fold])
                following, previous = [x[1:, :fold], zeros], [zeros, x[:-1, fold : 2 * fold]]
                x = block.apply_residual(
                    x, torch.cat([torch.cat(following), torch.cat(previous), x[:, 2 * fold :]], 1)
                )
            else:
                x = block(x)
        return self.classify_features(self.extract_frame_features(x)[None])


class Seq2Seq(Autoencoder):
    def forward(self, x):
        return super().forward(x, 1)


def export_to_onnx_runtime(network, example):
    graph, options = io.BytesIO(), onnxruntime.SessionOptions()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (example,), graph, input_names=["x"], dynamo=False)
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.getvalue(), options)
    return lambda x: session.run(None, {"x": x.numpy()})


def measure_cpu_ms(function, *arguments):
    started_s = time.process_time()
    function(*arguments)
    return 1000 * (time.process_time() - started_s)


@torch.no_grad()
def compare_speed(video_path, round_count=5, round_frames=48, warm_up_frames=48):
    """Implementations alternate in each round, so background load affects them equally."""
    torch.set_num_threads(1)
    with VideoFile(video_path) as file:
        frames = list(islice(file.read_frames(), warm_up_frames + round_count * round_frames))
    images = [scale_colour_image(frame, Scaler()) for frame in frames[:WINDOW_FRAMES]]
    clip = torch.from_numpy(np.array([build_tar_colour_input(image) for image in images]))
    grey_inputs = [build_grey_input(frame.luma) for frame in frames[:8]]
    window = torch.from_numpy(np.array(grey_inputs))[:, None]
    networks = ClipTar(["normal", "anomaly"], imagenet=True).eval(), Seq2Seq().eval()
    reference_networks = {
        "PyTorch": networks,
        "ONNX Runtime": list(map(export_to_onnx_runtime, networks, (clip, window), strict=True)),
    }
    backend = OnnxRuntimeBackend(load_bundle())
    pipelines = {
        batch_size: Pipeline(backend, Baseline(), AnalysisConfig(), LearningMode.LIVE)
        for batch_size in (1, MAX_BATCH_FRAMES)
    }

    def push_frames(batch_size, start, count):
        for batch in batched(frames[start : start + count], batch_size, strict=False):
            pipelines[batch_size].push_frames(batch)

    for batch_size in pipelines:
        push_frames(batch_size, 0, warm_up_frames)
    times_ms = defaultdict(list)
    for start in range(warm_up_frames, len(frames), round_frames):
        for batch_size in pipelines:
            elapsed_ms = measure_cpu_ms(push_frames, batch_size, start, round_frames)
            times_ms[f"Shiftwatch, batches of {batch_size}"].append(elapsed_ms / round_frames)
        for name, (tar, seq2seq) in reference_networks.items():
            tar_ms = min(measure_cpu_ms(tar, clip) for _ in range(2))
            seq2seq_ms = min(measure_cpu_ms(seq2seq, window) for _ in range(2))
            times_ms[f"{name}, windows that do not overlap"].append(
                tar_ms / WINDOW_FRAMES + seq2seq_ms / 4
            )
            times_ms[f"{name}, a result for every frame"].append(tar_ms + seq2seq_ms)
    medians_ms = {name: statistics.median(samples) for name, samples in times_ms.items()}
    for name, median_ms in medians_ms.items():
        ratio = median_ms / medians_ms["Shiftwatch, batches of 1"]
        print(f"RESULT {video_path.stem}: {name}: {median_ms:.1f} ms a frame, {ratio:.1f}x")


def main():
    arguments = create_parser(__doc__).parse_args()
    if arguments.smoke:
        video_path = arguments.footage / VIDEOS[0]
        compare_speed(video_path, round_count=1, round_frames=8, warm_up_frames=WINDOW_FRAMES)
        return
    for name in VIDEOS:
        compare_speed(arguments.footage / name)


if __name__ == "__main__":
    main()
