"""The camera reader against real RTSP and HTTP servers with injected faults."""

import http.server
import io
import threading
import time
from contextlib import contextmanager, suppress
from itertools import pairwise

import av
import cv2
import numpy as np
import pytest

from shiftwatch.config.camera_url import parse_camera_url
from shiftwatch.core.clock import Clock
from shiftwatch.demo.scene import SquareScene, create_walkers
from shiftwatch.events.clips import ClipWriter
from shiftwatch.events.frame_renderer import FrameRenderer
from shiftwatch.video import connection, freeze, packet_store
from shiftwatch.video import reader as reader_module
from shiftwatch.video.reader import CameraReader
from support.camera import FakeCamera, Recording, encode_recording
from support.command import (
    list_events,
    run_expecting_error,
    run_shiftwatch,
    start_daemon,
    wait_until,
)

SQUARE = SquareScene(create_walkers(8, seed=1)).render_image


@contextmanager
def start_reader(url, *login):
    """Yields the reader, and the list that its frames arrive in."""
    frames = []
    reader = CameraReader(
        "cam", parse_camera_url(url, *login), Clock(), lambda frame: frame and frames.append(frame)
    )
    try:
        yield reader, frames
    finally:
        reader.stop()


def wait_for_frames(frames, count):
    target_count = len(frames) + count
    wait_until(lambda: len(frames) >= target_count)


def write_clip(packet_buffer, started_s):
    data = io.BytesIO()
    ClipWriter(packet_buffer, started_s, FrameRenderer(()), data.write).write_packets(last=True)
    return av.open(io.BytesIO(data.getvalue()))


@pytest.mark.parametrize("digest", [False, True])
def test_any_password_works(normal_recording, digest):
    login = ("vie wer", "@:/#?%!+ %40é")
    with (
        FakeCamera(normal_recording, login, digest) as camera,
        start_reader(camera.url, *login) as (_, frames),
    ):
        wait_for_frames(frames, 2)


@pytest.mark.parametrize(
    ("behaviour", "message"),
    [("mute", "does not answer"), ("stalled", "stopped sending"), ("chatty", "stopped sending")],
)
def test_silence_is_noticed_named_and_recovered_from(
    normal_recording, monkeypatch, behaviour, message
):
    for timeout in ("OPEN_TIMEOUT_S", "READ_TIMEOUT_S"):
        monkeypatch.setattr(connection, timeout, 1.5)
    with (
        FakeCamera(normal_recording, audio=True) as camera,
        start_reader(camera.url) as (reader, frames),
    ):
        wait_for_frames(frames, 2)
        camera.behaviour = behaviour
        wait_until(lambda: message in str(reader.error))
        camera.behaviour = "ok"
        wait_for_frames(frames, 2)
        assert reader.error is None


@pytest.mark.parametrize(
    "map_timestamp",
    [
        lambda _, ticks: ticks + 2**32 - 90_000,
        lambda sent, ticks: ticks - 900_000 * (sent > 12) + 10**6,
        lambda sent, ticks: ticks + 10**9 * (sent > 12),
        lambda sent, ticks: ticks - 9000 * (sent % 7 == 6),
    ],
    ids=["wrap", "back", "leap", "repeat"],
)
def test_wrong_timestamps_are_repaired_on_the_same_connection(normal_recording, map_timestamp):
    with (
        FakeCamera(normal_recording, map_timestamp=map_timestamp) as camera,
        start_reader(camera.url) as (reader, frames),
    ):
        wait_for_frames(frames, 22)
        assert reader.connection_count == 1
        assert all(
            0.05 < later.time_s - earlier.time_s < 0.31 for earlier, later in pairwise(frames)
        )
        with write_clip(reader.packet_buffer, 0) as clip:
            assert len(list(clip.decode(video=0))) >= 22


@pytest.mark.parametrize(
    ("options", "tag"), [({"bf": "2", "preset": "fast"}, "avc1"), ({"codec": "hevc"}, "hvc1")]
)
def test_clips_keep_every_picture_and_no_audio(options, tag):
    recording = encode_recording(SQUARE, 4, **options)
    with FakeCamera(recording, audio=True) as camera, start_reader(camera.url) as (reader, frames):
        wait_for_frames(frames, 15)
        with write_clip(reader.packet_buffer, 0) as clip:
            [stream] = clip.streams
            assert stream.codec_context.codec_tag == tag
            images = list(clip.decode(stream))
    assert len(images) >= 15
    assert all(earlier.pts < later.pts for earlier, later in pairwise(images))
    for frame in frames[:12]:
        np.testing.assert_array_equal(images[frame.index].to_ndarray(), frame.image.to_ndarray())


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_joining_between_keyframes_waits_on_the_same_connection(monkeypatch, codec):
    monkeypatch.setattr(reader_module, "DECODE_TIMEOUT_S", 1)
    recording = encode_recording(SQUARE, 3, codec=codec, g="1200")
    with FakeCamera(recording, start_at=5) as camera, start_reader(camera.url) as (reader, frames):
        wait_for_frames(frames, 3)
        assert (reader.connection_count, frames[0].image.key_frame) == (1, True)


def test_a_long_keyframe_interval_cannot_fill_the_memory(monkeypatch):
    recording = encode_recording(SQUARE, 8, g="1200")
    monkeypatch.setattr(packet_store, "MAX_BUFFER_BYTES", len(recording.packets[0][1]) + 3000)
    with FakeCamera(recording, speed=2) as camera, start_reader(camera.url) as (reader, frames):
        wait_for_frames(frames, 30)
        assert (
            sum(len(item.data) for item in reader.packet_buffer.read_packets(0, 999))
            <= packet_store.MAX_BUFFER_BYTES
        )


def test_a_change_of_size_or_codec_is_followed(normal_recording):
    with FakeCamera(normal_recording) as camera, start_reader(camera.url) as (reader, frames):
        wait_for_frames(frames, 2)
        camera.recording = encode_recording(SQUARE, 2, size=(212, 300))
        wait_until(lambda: frames[-1].image.width == 212)
        wait_for_frames(frames, 3)
        with write_clip(reader.packet_buffer, frames[-1].arrival_s + 5) as clip:
            assert next(clip.decode(video=0)).width == clip.streams.video[0].cctx.width == 212
        camera.recording = encode_recording(SQUARE, 2, size=(160, 90), codec="hevc")
        wait_until(lambda: frames[-1].image.width == 160)


def test_damaged_pictures_are_not_analysed(normal_recording):
    decoder = av.CodecContext.create("h264", "r")
    intact_images = {
        image.to_ndarray().tobytes()
        for _, data in normal_recording.packets
        for image in decoder.decode(av.Packet(data))
    }
    truncated_packets = [
        (index, data[: len(data) // 2] if index == 10 else data)
        for index, data in normal_recording.packets
    ]
    with (
        FakeCamera(Recording(truncated_packets, "h264", 10)) as camera,
        start_reader(camera.url) as (reader, frames),
    ):
        wait_for_frames(frames, 15)
    assert reader.damaged_count
    assert all(item.image.to_ndarray().tobytes() in intact_images for item in frames)


def test_a_frozen_picture_is_noticed_until_it_moves_again(normal_recording, monkeypatch):
    monkeypatch.setattr(freeze, "FREEZE_TIMEOUT_S", 1)
    with FakeCamera(normal_recording) as camera, start_reader(camera.url) as (reader, frames):
        wait_for_frames(frames, 3)
        camera.recording = Recording(normal_recording.packets[:1], "h264", 10)
        wait_until(lambda: "frozen" in str(reader.error))
        camera.recording = normal_recording
        wait_until(lambda: reader.is_streaming)


def test_mjpeg_is_timed_by_its_arrival():
    class MjpegHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(
                b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=b\r\n\r\n"
            )
            with suppress(OSError):
                for index in range(60):
                    jpeg = cv2.imencode(".jpg", SQUARE(index / 5))[1].tobytes()
                    header = b"--b\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(
                        jpeg
                    )
                    self.wfile.write(header + jpeg + b"\r\n")
                    time.sleep((0.125, 0.5, 0.2)[index % 3])

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), MjpegHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with start_reader(f"http://127.0.0.1:{server.server_port}/video") as (reader, frames):
            wait_for_frames(frames, 8)
            first, last = frames[1], frames[-1]
            assert last.time_s - first.time_s == pytest.approx(
                last.arrival_s - first.arrival_s, abs=0.01
            )
            with write_clip(reader.packet_buffer, 0) as clip:
                assert len(list(clip.decode(video=0))) >= 8


def test_probe_says_what_a_camera_delivers_or_why_not(normal_recording):
    with FakeCamera(normal_recording, login=("u", "s3cret-pw")) as camera:
        url = camera.url.replace("//", "//u:s3cret-pw@")
        assert "h264, 320x180, 10 fps" in run_shiftwatch("probe", url, "--seconds", "3").stdout
        assert "refused the login" in run_expecting_error("probe", camera.url)
        assert "no stream at this path" in run_expecting_error(
            "probe", url.replace("/stream", "/other")
        )
    message = run_expecting_error("probe", url)
    assert "nothing listens" in message
    assert "s3cret" not in message


@pytest.mark.slow
def test_a_second_url_supplies_the_clip(data, anomaly_recording, tmp_path):
    main_stream = encode_recording(SQUARE, 4, size=(1280, 720))
    with FakeCamera(anomaly_recording) as small, FakeCamera(main_stream) as large:
        config = tmp_path / "c.yaml"
        config.write_text(f"cameras:\n  Square:\n    url: {small.url}\n    clip_url: {large.url}")
        with start_daemon(data, "--config", config) as daemon:
            wait_until(lambda: "(event " in daemon.log)
            daemon.stop()
    with av.open(data / list_events(data)[0]["clip"]) as clip:
        assert next(clip.decode(video=0)).width == 1280


@pytest.mark.slow
def test_off_schedule_nothing_is_raised_or_learnt(data, anomaly_recording, tmp_path):
    day = time.strftime("%a", time.localtime(time.time() + 3 * 86_400))
    with FakeCamera(anomaly_recording) as camera:
        config = tmp_path / "c.yaml"
        config.write_text(f"cameras:\n  Square:\n    url: {camera.url}\n    schedule: {day}")
        with start_daemon(data, "--config", config) as daemon:
            wait_until(lambda: daemon.get_camera_status()["frames_analysed"] > 60)
            assert (
                daemon.get_camera_status()["state"],
                daemon.get_camera_status()["learnt_s"],
            ) == ("off_schedule", 30)
    assert list_events(data) == []
