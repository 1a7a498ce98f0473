"""The Jetson's decoding path through real GStreamer, with a software decoder element."""

import io
import os
import signal
from contextlib import closing

import av
import numpy as np
import pytest

from shiftwatch.config.camera_url import CameraUrl
from shiftwatch.core import board
from shiftwatch.core.clock import Clock
from shiftwatch.video import hardware_decoder
from shiftwatch.video.decoder import Decoder
from shiftwatch.video.hardware_decoder import HardwareDecoder, open_decoder
from shiftwatch.video.reader import CameraReader
from shiftwatch.video.timestamps import TimestampNormalizer
from support.camera import FakeCamera, encode_recording
from support.command import require_program, wait_until
from support.fake_gpu import is_process_alive, write_script


def use_software_element(monkeypatch, codec="h264"):
    require_program("gst-launch-1.0")
    element = {"h264": "avdec_h264", "hevc": "avdec_h265"}[codec]
    # Like nvvidconv, this converts any colorimetry to limited-range BT.601.
    # It goes through 16 bits, because videoconvert's 8-bit matrix is up to 3 levels off.
    converter = (
        "videoconvert ! video/x-raw,format=AYUV64,colorimetry=bt601 ! "
        "videoconvert ! video/x-raw,format=I420,colorimetry=bt601 ! videoscale"
    )
    monkeypatch.setattr(hardware_decoder, "ELEMENTS", f"{element} max-threads=1 ! {converter}")


@pytest.fixture(autouse=True)
def _simulate_jetson(monkeypatch, tmp_path_factory):
    monkeypatch.setattr(board, "is_jetson", lambda: True)
    monkeypatch.setenv("GST_REGISTRY", str(tmp_path_factory.getbasetemp() / "gstreamer.bin"))


def render_moving_bar(time_s):
    """A bar whose position encodes the time."""
    image = np.full((90, 160, 3), 40, np.uint8)
    image[:, round(time_s * 30) % 150 :][:, :10] = 220
    return image


def mux_transport_stream(*recordings):
    """With a gap of 0.3 s after every seventh picture, so that a wrong timestamp shows."""
    video, first = io.BytesIO(), 10
    with av.open(video, "w", "mpegts") as container:
        stream = container.add_stream(recordings[0].codec, 10)
        for recording in recordings:
            for order, (index, data) in enumerate(recording.packets):
                packet = av.Packet(data)
                packet.stream, packet.time_base = stream, 1 / stream.codec_context.framerate
                packet.pts, packet.dts = (
                    n + n // 7 * 3 for n in (first + index, first + order - 3)
                )
                container.mux(packet)
            first += len(recording.packets)
    return video.getvalue()


def decode_video(video, create_decoder, on_packet=lambda decoder, index: None):
    """(frame, whether hardware was in charge) of every frame, and the decoder."""
    with av.open(io.BytesIO(video)) as container:
        stream, frames = container.streams.video[0], []
        with closing(create_decoder(stream, TimestampNormalizer(5))) as decoder:
            for index, packet in enumerate(filter(lambda p: p.size, container.demux(stream))):
                frames += [
                    (frame, getattr(decoder, "is_hardware_active", False))
                    for frame in decoder.decode_packet(packet)
                ]
                on_packet(decoder, index)
    return frames, decoder


def wait_for_gstreamer(decoder, _=None):
    """Feeds no faster than GStreamer answers, however loaded the machine is."""
    if process := decoder._process:
        wait_until(
            lambda: len(decoder._pending_pts) < 8 or process._images or process.get_exit_reason(),
            60,
        )


def assert_matches_software(frames, video):
    expected = {round(frame.time_s, 3): frame for frame, _ in decode_video(video, Decoder)[0]}
    for frame, _ in frames:
        difference = frame.luma.astype(int) - expected[round(frame.time_s, 3)].luma
        assert np.abs(difference).mean() < 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("codec", "size", "options"),
    [
        ("h264", (320, 180), {}),
        ("h264", (426, 242), {"bf": "2"}),
        ("h264", (1920, 1080), {}),
        ("h264", (320, 180), {"x264-params": "fullrange=on:colormatrix=bt709"}),
        ("hevc", (320, 180), {}),
    ],
)
def test_it_gives_software_s_frames_at_software_s_times(monkeypatch, codec, size, options):
    use_software_element(monkeypatch, codec)
    video = mux_transport_stream(
        encode_recording(render_moving_bar, 4, size, codec=codec, **options)
    )
    frames, decoder = decode_video(video, open_decoder, wait_for_gstreamer)
    assert decoder.failure is None
    assert [frame.index for frame, _ in frames] == list(range(len(frames)))
    assert sum(is_hardware for _, is_hardware in frames) > 20
    assert frames[-1][0].image.width == {320: 320, 426: 432, 1920: 1280}[size[0]]
    assert_matches_software(frames, video)


@pytest.mark.slow
def test_a_change_of_size_starts_a_new_pipeline(monkeypatch):
    use_software_element(monkeypatch)
    video = mux_transport_stream(
        encode_recording(render_moving_bar, 2), encode_recording(render_moving_bar, 3, (240, 320))
    )
    frames, _ = decode_video(video, open_decoder, wait_for_gstreamer)
    sizes = {
        (frame.image.width, frame.image.height) for frame, is_hardware in frames if is_hardware
    }
    assert sizes == {(320, 180), (240, 320)}
    assert_matches_software(frames, video)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"), [(signal.SIGKILL, "status -9"), (signal.SIGSTOP, "gives no pictures")]
)
def test_software_takes_over_from_the_next_keyframe(monkeypatch, caplog, fault, cause):
    use_software_element(monkeypatch)
    pids = []

    def on_packet(decoder, index):
        if index < 20:
            wait_for_gstreamer(decoder)
        elif index == 20:
            assert decoder.is_hardware_active
            monkeypatch.setattr(hardware_decoder, "OUTPUT_TIMEOUT_S", 0)
            pids.append(decoder._process._process.pid)
            os.kill(pids[0], fault)
            wait_until(lambda: fault == signal.SIGSTOP or decoder._process.get_exit_reason())

    video = mux_transport_stream(encode_recording(render_moving_bar, 7))
    frames, _ = decode_video(video, open_decoder, on_packet)
    assert cause in caplog.text
    assert not any(is_hardware for _, is_hardware in frames[-20:])
    assert frames[-1][0].time_s == pytest.approx(decode_video(video, Decoder)[0][-1][0].time_s)
    assert_matches_software(frames, video)
    assert not is_process_alive(pids[0])


@pytest.mark.parametrize(
    ("launcher", "cause"),
    [
        (None, "gst-launch-1.0: No such file"),
        ("echo 'WARNING: erroneous pipeline: no element' >&2; exit 1", "no element"),
        ("exec /bin/sleep 60", "gives no pictures"),
    ],
)
def test_hardware_that_never_starts_costs_no_frame(monkeypatch, tmp_path, caplog, launcher, cause):
    if launcher:
        write_script(tmp_path / "gst-launch-1.0", launcher)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(hardware_decoder, "START_TIMEOUT_S", 0)

    def on_packet(decoder, _):
        if decoder._process and "exit" in launcher:
            wait_until(decoder._process.get_exit_reason)

    video = mux_transport_stream(encode_recording(render_moving_bar, 3))
    assert (
        len(decode_video(video, open_decoder, on_packet)[0])
        == len(decode_video(video, Decoder)[0])
        > 25
    )
    assert caplog.text.count(cause) == 1


def test_other_boards_codecs_and_containers_get_software(monkeypatch):
    def select_decoder_type(container_format, codec):
        video = io.BytesIO()
        with av.open(video, "w", container_format) as container:
            stream = container.add_stream(codec, 10, width=160, height=90)
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(render_moving_bar(0)))
                + stream.encode(None)
            )
        with av.open(io.BytesIO(video.getvalue())) as container:
            return type(open_decoder(container.streams.video[0], TimestampNormalizer(5)))

    assert select_decoder_type("mpegts", "libx264") is HardwareDecoder
    assert select_decoder_type("mp4", "libx264") is select_decoder_type("avi", "mpeg4") is Decoder
    monkeypatch.setattr(board, "is_jetson", lambda: False)
    assert select_decoder_type("mpegts", "libx264") is Decoder


@pytest.mark.slow
def test_a_live_camera_is_decoded_by_a_child_that_never_sees_its_address(monkeypatch):
    use_software_element(monkeypatch)
    frames, decoders = [], []

    def open_and_keep_decoder(*arguments):
        decoders.append(open_decoder(*arguments))
        return decoders[-1]

    with FakeCamera(encode_recording(render_moving_bar, 3)) as camera:
        url = CameraUrl(camera.url, camera.url, camera.url)
        reader = CameraReader("Gate", url, Clock(), frames.append, open_and_keep_decoder)
        try:
            wait_until(lambda: decoders and decoders[-1].is_hardware_active, 60)
            before, process = len(frames), decoders[-1]._process._process
            wait_until(lambda: len(frames) > before + 10)
            assert decoders[-1].is_hardware_active
        finally:
            reader.stop()
        wait_until(lambda: process.poll() is not None)
    assert "127.0.0.1" not in " ".join(process.args)
    assert np.diff([frame.time_s for frame in frames[before : before + 10]]).min() > 0.05
