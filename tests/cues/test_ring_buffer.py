import numpy as np
import pytest

from shiftwatch.cues.ring_buffer import FrameRingBuffer
from shiftwatch.features.extractor import FrameFeatures
from shiftwatch.video.sampling import Frame


def list_neighbour_indexes(rate_hz):
    ring_buffer, released = FrameRingBuffer(10), []
    for index in range(30):
        frame = Frame(index / rate_hz, index / rate_hz, index, None, None)
        ring_buffer.add_frame(FrameFeatures(frame, None, None, ()))
        ring_buffer.add_outputs("index", [np.float32(index)])
        released += ring_buffer.pop_ready()
    return [cues.window.stack_outputs("index").tolist() for cues in released]


@pytest.mark.parametrize(
    ("rate_hz", "index", "first", "last"),
    [(10, 0, 0, 10), (10, 5, 0, 10), (10, 6, 1, 11), (10, 19, 14, 24), (1, 0, 0, 1), (1, 3, 2, 4)],
)
def test_a_frame_has_a_full_window_from_the_start_of_a_stream(rate_hz, index, first, last):
    assert list_neighbour_indexes(rate_hz)[index] == list(range(first, last + 1))
