"""The 16-frame ring buffer, which aligns the outputs of cues that have different delays."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass

from shiftwatch.core.arrays import Float32Array
from shiftwatch.cues.interface import CueWindow, FrameCues
from shiftwatch.features.extractor import FrameFeatures
from shiftwatch.features.model_inputs import WINDOW_FRAMES
from shiftwatch.features.tracks import Track
from shiftwatch.video.sampling import RATE_HZ, Frame

# A frame is scored on the median over its neighbours, so that a shorter disturbance (an insect,
# a light switch, a keyframe's pulse) cannot raise an alarm.
NEIGHBOUR_RADIUS_S = 0.55
NEIGHBOUR_RADIUS_FRAMES = 5


@dataclass(frozen=True, slots=True)
class _Slot:
    time_s: float
    unix_time: float
    tracks: tuple[Track, ...]
    fallen: tuple[Track, ...]
    outputs: dict[str, Float32Array]


class FrameRingBuffer:
    """Releases each frame, with its cue outputs, `delay_frames` after it was added."""

    def __init__(self, delay_frames: int) -> None:
        self._delay_frames = delay_frames
        self._slots: deque[_Slot] = deque(maxlen=max(WINDOW_FRAMES, delay_frames + 1))
        self._pending_frames: deque[Frame] = deque()
        self._frame_count = 0
        self._output_counts = Counter[str]()

    def add_frame(self, features: FrameFeatures) -> None:
        frame = features.frame
        self._slots.append(
            _Slot(frame.time_s, features.unix_time, features.tracks, features.fallen, {})
        )
        self._pending_frames.append(frame)
        self._frame_count += 1

    def add_outputs(self, name: str, outputs: Iterable[Float32Array]) -> None:
        """Assigns `outputs` to the oldest frames that have none from the cue `name`."""
        for output in outputs:
            self._slots[self._output_counts[name] - self._frame_count].outputs[name] = output
            self._output_counts[name] += 1

    def pop_ready(self) -> list[FrameCues]:
        return [self._pop_frame() for _ in range(len(self._pending_frames) - self._delay_frames)]

    def flush_stream(self) -> list[FrameCues]:
        remaining = [self._pop_frame() for _ in range(len(self._pending_frames))]
        self._slots.clear()
        return remaining

    def _pop_frame(self) -> FrameCues:
        centre = len(self._slots) - len(self._pending_frames)
        frame = self._pending_frames.popleft()
        middle, middle_s = centre, frame.time_s
        # A stream's first frames share one full window, in which a short disturbance is a minority.
        if centre < NEIGHBOUR_RADIUS_FRAMES and len(self._slots) != self._slots.maxlen:
            middle = NEIGHBOUR_RADIUS_FRAMES
            middle_s = max(middle_s, self._slots[0].time_s + NEIGHBOUR_RADIUS_FRAMES / RATE_HZ)
        neighbours = [
            slot
            for index, slot in enumerate(self._slots)
            if abs(index - centre) <= 1
            or (
                abs(index - middle) <= NEIGHBOUR_RADIUS_FRAMES
                and abs(slot.time_s - middle_s) <= NEIGHBOUR_RADIUS_S
            )
        ]
        slot = self._slots[centre]
        window = CueWindow(
            slot.outputs,
            tuple(neighbour.outputs for neighbour in neighbours),
            slot.tracks,
            tuple(neighbour.tracks for neighbour in neighbours),
            slot.unix_time,
            slot.fallen,
        )
        return FrameCues(frame, window)
