"""Measures the time that one camera spends in each stage, on one thread."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from types import CodeType

from shiftwatch.config.cameras import AnalysisConfig
from shiftwatch.events.frame_renderer import FrameRenderer
from shiftwatch.events.recorder import EventRecorder
from shiftwatch.features.extractor import FeatureExtractor
from shiftwatch.inference.backend import Backend
from shiftwatch.pipeline import Pipeline
from shiftwatch.scoring.baseline import Baseline
from shiftwatch.scoring.scorer import LearningMode
from shiftwatch.store.database import Database
from shiftwatch.store.file_sink import FileSink
from shiftwatch.video.decoder import Decoder
from shiftwatch.video.files import VideoFile
from shiftwatch.video.packet_buffer import PacketBuffer
from shiftwatch.video.sampling import RATE_HZ, FrameSampler
from shiftwatch.worker.frame_queue import MAX_BATCH_FRAMES


@contextmanager
def _profile_stages(
    stages: Mapping[CodeType, str], clock: Callable[[], float]
) -> Iterator[dict[str, float]]:
    """Yields each stage's seconds, without those of the stages that it calls."""
    monitoring, tool_id = sys.monitoring, sys.monitoring.PROFILER_ID
    elapsed_s = defaultdict[str, float](float)
    stack, switched_s = ["other"], clock()

    def charge_current_stage() -> None:
        nonlocal switched_s
        now_s = clock()
        elapsed_s[stack[-1]] += now_s - switched_s
        switched_s = now_s

    def enter_stage(code: CodeType, offset: int) -> None:
        charge_current_stage()
        stack.append(stages[code])

    def leave_stage(code: CodeType, offset: int, value: object) -> None:
        charge_current_stage()
        stack.pop()

    events = monitoring.events
    monitoring.use_tool_id(tool_id, "shiftwatch bench")
    monitoring.register_callback(tool_id, events.PY_START, enter_stage)
    monitoring.register_callback(tool_id, events.PY_RETURN, leave_stage)
    for code in stages:
        monitoring.set_local_events(tool_id, code, events.PY_START | events.PY_RETURN)
    try:
        yield elapsed_s
        charge_current_stage()
    finally:
        monitoring.free_tool_id(tool_id)


def _list_stages(pipeline: Pipeline) -> dict[CodeType, str]:
    cues = pipeline.cue_runner.cues
    return {
        Decoder.decode_packet.__code__: "decode",
        FrameSampler.sample_frame.__code__: "resize",
        FeatureExtractor.extract_motion.__code__: "motion",
        FeatureExtractor.add_tracks.__code__: "tracking",
        **{type(cue).compute_outputs.__code__: name for name, cue in cues.items()},
        Pipeline.score_batch.__code__: "scoring",
        EventRecorder.record_result.__code__: "store",
    }


def time_stages(
    backend: Backend, path: Path, clock: Callable[[], float] = time.process_time
) -> tuple[dict[str, float], float]:
    """Returns the milliseconds per analysed frame in each stage, and the frames per second."""
    with (
        TemporaryDirectory() as data_directory,
        Database(Path(data_directory), create=True) as database,
        VideoFile(path) as video,
        closing(Pipeline(backend, Baseline(), AnalysisConfig(), LearningMode.LIVE)) as pipeline,
    ):
        packet_buffer = PacketBuffer(video.stream, is_live=False)
        sink = FileSink(database, "bench", path, "bench", 0)
        recorder = EventRecorder("bench", sink, FrameRenderer(()), lambda: packet_buffer)
        stages, frame_count = _list_stages(pipeline), 0
        with _profile_stages(stages, clock) as elapsed_s:
            # A device at its limit analyses whole batches.
            for frames in batched(video.read_frames(packet_buffer), MAX_BATCH_FRAMES, strict=False):
                frame_count += len(frames)
                for result in pipeline.push_frames(frames):
                    recorder.record_result(result)
    ms_per_frame = {
        stage: 1000 * elapsed_s[stage] / frame_count for stage in (*stages.values(), "other")
    }
    return ms_per_frame, frame_count / (frames[-1].time_s + 1 / RATE_HZ)
