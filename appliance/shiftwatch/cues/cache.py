"""Caches cue outputs on disk, so that a file that is analysed twice needs inference only once."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import IO

from shiftwatch.cues.interface import FrameCues
from shiftwatch.cues.ring_buffer import FrameRingBuffer
from shiftwatch.features.extractor import FrameFeatures
from shiftwatch.features.optical_flow import ZERO_FLOW
from shiftwatch.video.sampling import Frame


class CueCache:
    """One file's outputs. Once written, it replaces a `CueRunner` for the same frames."""

    def __init__(self, file: IO[bytes], delay_frames: int) -> None:
        """`file` must be private to this process, because its content is unpickled."""
        self._file, self._start_offset = file, file.tell()
        self._frame_count = 0
        self._ring_buffer = FrameRingBuffer(delay_frames)

    def append_cues(self, cues: FrameCues) -> None:
        window = cues.window
        pickle.dump((window.outputs, window.tracks, window.fallen), self._file)
        self._frame_count += 1

    def rewind_for(self, frames: Iterable[Frame], time_origin: float) -> Iterator[FrameFeatures]:
        """Returns placeholder features to push. Frames appended to the video since are left out."""
        self._file.seek(self._start_offset)
        cached_frames = islice(frames, self._frame_count)
        return (
            FrameFeatures(frame, frame.luma, ZERO_FLOW, (), time_origin + frame.arrival_s)
            for frame in cached_frames
        )

    def push_features(self, features: FrameFeatures) -> list[FrameCues]:
        outputs, tracks, fallen = pickle.load(self._file)
        self._ring_buffer.add_frame(replace(features, tracks=tracks, fallen=fallen))
        for name, output in outputs.items():
            self._ring_buffer.add_outputs(name, [output])
        return self._ring_buffer.pop_ready()

    def flush_stream(self) -> list[FrameCues]:
        return self._ring_buffer.flush_stream()
