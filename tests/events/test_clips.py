"""Masked clips that overlap."""

import io
from weakref import WeakSet

import av
import numpy as np
import pytest

from shiftwatch.demo.video import encode_video
from shiftwatch.events.clips import PRE_ROLL_S, ClipWriter
from shiftwatch.events.frame_renderer import FrameRenderer
from shiftwatch.video.files import VideoFile
from shiftwatch.video.packet_buffer import PacketBuffer

TOP_MASK = (((0, 0), (1, 0), (1, 0.5), (0, 0.5)),)


class CountingRenderer(FrameRenderer):
    image_count = 0

    def render_pixels(self, *arguments):
        self.image_count += 1
        return super().render_pixels(*arguments)


def write_clips(path, spans_s, renderers):
    """The video's brightness gives its time. Returns each clip's times, and its masked peak."""
    encode_video(path, lambda time_s: np.full((96, 160, 3), 40 + round(10 * time_s), np.uint8), 20)
    outputs, writers, transcoders = [io.BytesIO() for _ in spans_s], {}, WeakSet()
    with VideoFile(path) as video:
        packet_buffer = PacketBuffer(video.stream, is_live=False)
        for frame in video.read_frames(packet_buffer):
            for index, (start_s, end_s) in enumerate(spans_s):
                if frame.time_s >= start_s and index not in writers:
                    arguments = renderers[index], outputs[index].write, transcoders
                    writers[index] = ClipWriter(packet_buffer, start_s, *arguments)
                if index in writers:
                    writers[index].write_packets(frame.time_s, last=frame.time_s >= end_s)
    assert not transcoders
    clips = []
    for index, output in enumerate(outputs):
        with av.open(io.BytesIO(output.getvalue())) as container:
            images = np.array([image.to_ndarray(format="rgb24") for image in container.decode()])
        times_s = (images[:, 60:].mean(axis=(1, 2, 3)) - 40) / 10
        assert times_s[0] == pytest.approx(writers[index].first_frame_s, abs=0.6)
        clips.append((times_s, images[:, :44].max()))
    return clips


def test_overlapping_clips_are_encoded_once_and_each_is_complete(tmp_path):
    spans_s, renderer = [(6, 10), (6, 12), (9, 16), (15, 18)], CountingRenderer(TOP_MASK)
    clips = write_clips(tmp_path / "video.mp4", spans_s, [renderer] * 4)
    assert renderer.image_count < 180
    for (start_s, end_s), (times_s, masked_peak) in zip(spans_s, clips, strict=True):
        assert start_s - PRE_ROLL_S - 2.6 < times_s[0] < start_s - PRE_ROLL_S + 0.6
        assert times_s[-1] == pytest.approx(end_s, abs=0.6)
        assert len(times_s) == pytest.approx(10 * (times_s[-1] - times_s[0]), abs=5)
        assert masked_peak < 10


def test_a_clip_with_other_masks_shares_nothing(tmp_path):
    corner_mask = (((0, 0), (0.1, 0), (0.1, 0.1)),)
    renderers = FrameRenderer(corner_mask), FrameRenderer(TOP_MASK)
    (_, first_peak), (_, second_peak) = write_clips(
        tmp_path / "video.mp4", [(6, 12), (9, 16)], renderers
    )
    assert second_peak < 10 < first_peak
