"""RTSP over UDP, RTMP, snapshot URLs, network jitter and rotated live streams."""

import http.server
import io
import random
import subprocess
import threading
from contextlib import contextmanager, suppress

import av
import cv2
import numpy as np
import pytest

from shiftwatch.config.camera_url import parse_camera_url
from shiftwatch.core.clock import Clock
from shiftwatch.demo.scene import SquareScene, create_walkers
from shiftwatch.events.clips import ClipWriter
from shiftwatch.events.frame_renderer import FrameRenderer
from shiftwatch.video.motion_clock import MotionClock
from shiftwatch.video.reader import CameraReader
from support.command import find_free_port, require_program, start_daemon, wait_until
from support.mediamtx import PASSWORD, USER, start_mediamtx

SQUARE = SquareScene(create_walkers(8, seed=1)).render_image


@contextmanager
def receive_frames(url, count, *login):
    """Yields the reader and its frames, once `count` have arrived."""
    frames = []
    reader = CameraReader(
        "cam", parse_camera_url(url, *login), Clock(), lambda frame: frame and frames.append(frame)
    )
    try:
        wait_until(lambda: len(frames) >= count)
        yield reader, frames
    finally:
        reader.stop()


def decode_clip(reader, masks=()):
    clip = io.BytesIO()
    ClipWriter(reader.packet_buffer, 0, FrameRenderer(masks), clip.write).write_packets(last=True)
    with av.open(io.BytesIO(clip.getvalue())) as container:
        return [image.to_ndarray(format="bgr24") for image in container.decode(video=0)]


@contextmanager
def start_server(directory, video, options=""):
    """Yields the RTSP and RTMP ports of a server that refuses RTSP over TCP, and plays `video`."""
    rtmp_port, rtp_port = find_free_port(), find_free_port() // 2 * 2
    with start_mediamtx(
        directory,
        rtmp=True,
        rtmpAddress=f"127.0.0.1:{rtmp_port}",
        rtspTransports=["udp"],
        rtpAddress=f"127.0.0.1:{rtp_port}",
        rtcpAddress=f"127.0.0.1:{rtp_port + 1}",
        authInternalUsers=[
            {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
            {"user": "p", "pass": "p", "permissions": [{"action": "publish"}, {"action": "read"}]},
        ],
    ) as rtsp_port:
        command = [require_program("ffmpeg"), "-v", "error", "-re", "-i", video, "-s", "320x180"]
        command += f"-c:v libx264 -preset ultrafast -g 5 {options} -f rtsp".split()
        with subprocess.Popen(
            [*command, f"rtsp://p:p@127.0.0.1:{rtsp_port}/live"], stdin=subprocess.DEVNULL
        ) as publisher:
            try:
                yield rtsp_port, rtmp_port
            finally:
                publisher.kill()


def test_rtsp_over_udp_and_rtmp_give_frames_and_clips(videos, tmp_path):
    with start_server(tmp_path, videos / "ordinary.mp4") as (rtsp_port, rtmp_port):
        for url, *login in (
            (f"rtsp://127.0.0.1:{rtsp_port}/live", USER, PASSWORD),
            (f"rtmp://127.0.0.1:{rtmp_port}/live?user=p&pass=p",),
        ):
            with receive_frames(url, 8, *login) as (reader, frames):
                assert (frames[-1].size, reader.damaged_count) == ((320, 180), 0)
                assert len(decode_clip(reader)) >= 8
                assert len(decode_clip(reader, (((0, 0), (1, 0), (0, 1)),))) >= 7


def test_a_privacy_mask_on_a_rotated_live_stream_covers_both_orientations(videos, tmp_path):
    options = "-x264-params repeat-headers=1"
    options += " -bsf:v h264_metadata=display_orientation=insert:rotate=-90"
    top_mask = (((0, 0), (1, 0), (1, 0.25), (0, 0.25)),)
    with (
        start_server(tmp_path, videos / "ordinary.mp4", options) as (port, _),
        receive_frames(f"rtsp://127.0.0.1:{port}/live", 8, USER, PASSWORD) as (reader, frames),
    ):
        images = [FrameRenderer(top_mask).render_pixels(frame.image) for frame in frames]
        images += decode_clip(reader, top_mask)
    for pixels in images:
        assert pixels.shape == (320, 180, 3)
        assert pixels[:72].max() < 24, "the top as displayed"
        assert pixels[:, -40:].max() < 24, "the top as coded, which version 0.1.0 masked"
        assert pixels[90:, :120].mean() > 50


@contextmanager
def serve_snapshots(render_image):
    class SnapshotHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            jpeg = cv2.imencode(".jpg", render_image())[1].tobytes()
            header = b"HTTP/1.0 200 OK\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
            with suppress(OSError):
                self.wfile.write(header % len(jpeg) + jpeg)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), SnapshotHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("path", ["snapshot.jpg", "cgi-bin/snapshot.cgi?channel=1"])
def test_a_snapshot_url_is_polled_on_one_connection(path):
    with (
        serve_snapshots(lambda: SQUARE(Clock().get_uptime_s() % 8)) as url,
        receive_frames(f"{url}/{path}", 4) as (reader, frames),
    ):
        assert (reader.connection_count, reader.error, reader.is_too_slow) == (1, None, False)
        assert frames[3].time_s - frames[1].time_s > 0.8
        assert len(decode_clip(reader)) >= 4


@pytest.mark.slow
def test_a_slow_camera_states_what_is_off(tmp_path):
    with (
        serve_snapshots(lambda: SQUARE(Clock().get_uptime_s() // 2 % 8)) as url,
        start_daemon(tmp_path / "data", f"{url}/snapshot.jpg") as daemon,
    ):
        wait_until(lambda: daemon.get_camera_status()["state"] == "slow")
        status = daemon.get_camera_status()
    assert "too few frames for motion analysis" in status["detail"]
    assert status["connections"] == 1


def test_network_jitter_does_not_shorten_the_interval_for_flow():
    generator, image = random.Random(1), av.VideoFrame.from_ndarray(np.zeros((8, 8), "u1"), "gray")
    clock, arrival_s, times_s = MotionClock(has_timestamps=False), 0.0, []
    for index in range(200):
        arrival_s = max(arrival_s + 0.001, index / 5 + generator.uniform(0, 0.3))
        assert clock.add_frame(image, arrival_s)
        times_s.append(arrival_s + clock.offset_s)
    assert np.diff(times_s[10:]).min() > 0.16
