"""Files as recorders deliver them: geometry, time and directories."""

import io
import os
import shutil
import struct
import subprocess
from datetime import UTC, datetime
from itertools import pairwise, product

import av
import cv2
import numpy as np
import pytest

from shiftwatch.core.errors import UserError
from shiftwatch.events.clips import ClipWriter
from shiftwatch.events.frame_renderer import FrameRenderer
from shiftwatch.features.extractor import FeatureExtractor
from shiftwatch.features.masks import rasterize_polygons
from shiftwatch.offline.stored_masks import write_masked_clip
from shiftwatch.video.files import VideoFile
from shiftwatch.video.geometry import Orientation
from shiftwatch.video.packet_buffer import PacketBuffer
from support.command import require_program, run_expecting_error, run_shiftwatch

TOP_MASK = (((0, 0), (1, 0), (1, 0.25), (0, 0.25)),)


def run_ffmpeg(source, target, options):
    command = [require_program("ffmpeg"), "-v", "error", "-i", source, "-preset", "veryfast"]
    subprocess.run([*command, *options.split(), target], check=True)
    return target


@pytest.fixture(scope="module")
def short_video(videos, tmp_path_factory):
    """4 s at 320x180 and 10 fps."""
    target = tmp_path_factory.mktemp("short") / "short.mp4"
    return run_ffmpeg(videos / "runner.mp4", target, "-ss 4 -t 4 -vf scale=320:180 -bf 0")


def read_frames(path, rate_hz=None):
    with VideoFile(path, rate_hz) as video:
        return list(video.read_frames())


def assert_same_image(pixels, expected_pixels, is_top_masked=False):
    """Allows for two lossy encodings."""
    assert pixels.shape == expected_pixels.shape
    top = len(pixels) // 4 + 4 if is_top_masked else 0
    assert cv2.absdiff(pixels[top:], expected_pixels[top:]).mean() < 8
    if is_top_masked:
        assert pixels[: top - 8].max() < 32


def add_display_matrix(source, target, degrees, hflip):
    with av.open(source) as container, av.open(target, "w") as output:
        stream = output.add_stream_from_template(container.streams.video[0])
        stream.set_display_rotation(degrees, hflip=hflip)
        for packet in container.demux(video=0):
            if packet.size:
                packet.stream = stream
                output.mux(packet)
    return target


def check_displayed_images(path, reference_path):
    """Checks the frames, the clip with and without a mask, and a mask that is applied later."""
    expected_frame = read_frames(reference_path)[3]
    expected_pixels = expected_frame.image.to_ndarray(format="bgr24")
    with VideoFile(path) as video:
        packet_buffer = PacketBuffer(video.stream, is_live=False)
        frame = list(video.read_frames(packet_buffer))[3]
        assert_same_image(frame.luma, expected_frame.luma)
        for masks in ((), TOP_MASK):
            renderer, clip = FrameRenderer(masks), io.BytesIO()
            assert_same_image(renderer.render_pixels(frame.image), expected_pixels, bool(masks))
            ClipWriter(packet_buffer, 0, renderer, clip.write).write_packets(last=True)
            with av.open(io.BytesIO(clip.getvalue())) as container:
                image = list(container.decode(video=0))[3]
            assert image.rotation == 0
            assert_same_image(image.to_ndarray(format="bgr24"), expected_pixels, bool(masks))
    write_masked_clip(path, path.with_name("masked.mp4"), TOP_MASK)
    masked_image = read_frames(path.with_name("masked.mp4"))[3].image
    assert_same_image(masked_image.to_ndarray(format="bgr24"), expected_pixels, True)


@pytest.mark.parametrize("hflip", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_is_applied_as_ffmpeg_does(short_video, tmp_path, degrees, hflip):
    coded_path = run_ffmpeg(short_video, tmp_path / "coded.mp4", "-t 0.6 -c copy")
    path = add_display_matrix(coded_path, tmp_path / "rotated.mp4", degrees, hflip)
    check_displayed_images(path, run_ffmpeg(path, tmp_path / "reference.mp4", "-crf 10"))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bitstream.ts", "-vf scale=160:180,setsar=2"),
        ("container.mkv", "-vf scale=160:180,setsar=1 -aspect 16:9"),
        ("sei.ts", "-vf transpose=2 -bsf:v h264_metadata=display_orientation=insert:rotate=-90"),
    ],
)
def test_pixel_aspect_and_bitstream_rotation_are_applied(short_video, tmp_path, name, options):
    path = run_ffmpeg(short_video, tmp_path / name, f"-t 0.6 -c:v libx264 -crf 10 -g 2 {options}")
    check_displayed_images(path, short_video)


@pytest.mark.parametrize("flags", list(product([False, True], repeat=3)))
def test_polygons_are_transformed_like_pixels_and_back(flags):
    orientation, polygon = Orientation(*flags), ((0, 0), (0.5, 0), (0.5, 0.25), (0, 0.25))
    transformed = orientation.transform_polygon(polygon)
    expected_mask = orientation.transform_pixels(rasterize_polygons((polygon,), 64, 64))
    assert np.mean(rasterize_polygons((transformed,), 64, 64) != expected_mask) < 0.03
    assert orientation.compute_inverse().transform_polygon(transformed) == polygon


def measure_speeds(frames):
    """Returns the total x speed in each frame, after the first second."""
    extractor = FeatureExtractor()
    flows = [(frame.time_s, extractor.extract_features(frame).flow) for frame in frames]
    return np.array([np.abs(flow[..., 0]).sum() for time_s, flow in flows if time_s > 1])


@pytest.mark.parametrize("rate_hz", [12, 15, 25, 30])
def test_repeated_frames_keep_the_original_intervals(short_video, tmp_path, rate_hz):
    frames = read_frames(run_ffmpeg(short_video, tmp_path / "padded.mp4", f"-vf fps={rate_hz}"))
    steps_s = np.diff([frame.motion_time_s for frame in frames if 2.2 < frame.time_s < 3.8])
    assert steps_s == pytest.approx(0.1, rel=0.15)


def test_images_held_for_half_a_second_do_not_inflate_the_speed(short_video, tmp_path):
    slow_path = run_ffmpeg(short_video, tmp_path / "slow.mp4", "-vf fps=2")
    padded_path = run_ffmpeg(slow_path, tmp_path / "padded.mkv", "-vf fps=10 -qp 0")
    expected_speed = measure_speeds(read_frames(slow_path)).max()
    assert measure_speeds(read_frames(padded_path)).max() == pytest.approx(expected_speed, rel=0.1)


def test_a_slow_stream_still_has_tracks(footage, tmp_path):
    path = run_ffmpeg(footage / "ucsd-ped2/train/Train002.mp4", tmp_path / "a.mp4", "-vf fps=0.5")
    extractor = FeatureExtractor()
    track_counts = [len(extractor.extract_features(frame).tracks) for frame in read_frames(path)]
    assert min(track_counts[3:]) >= 1


def test_motion_clock_equals_the_time_of_an_ordinary_stream(videos):
    frames = read_frames(videos / "runner.mp4")
    assert [frame.motion_time_s for frame in frames] == pytest.approx(np.arange(120) / 10)


@pytest.mark.parametrize(("width", "height"), [(640, 180), (320, 320), (320, 568)])
def test_flow_keeps_its_unit_in_any_aspect_ratio(short_video, tmp_path, width, height):
    path = run_ffmpeg(short_video, tmp_path / "padded.mp4", f"-vf pad={width}:{height}:0:0:gray")
    # Padding shrinks the area of the motion on the grid, and its x velocity with the width.
    scale = (320 / width) ** 2 * (180 / height)
    expected_speed = scale * measure_speeds(read_frames(short_video)).mean()
    assert measure_speeds(read_frames(path)).mean() == pytest.approx(expected_speed, rel=0.2)


@pytest.mark.parametrize(
    "options", ["-f mjpeg", "-x265-params vui-timing-info=0:log-level=none -f hevc"]
)
def test_an_unknown_frame_rate_must_be_given(short_video, tmp_path, options):
    path = run_ffmpeg(short_video, tmp_path / "raw", f"-t 1 {options}")
    with pytest.raises(UserError, match=r"frame rate is unknown.*--fps"):
        VideoFile(path)
    assert [frame.time_s for frame in read_frames(path, 5)] == pytest.approx(np.arange(10) / 5)


def test_a_raw_stream_ends_at_its_modification_time(short_video, tmp_path):
    path = run_ffmpeg(short_video, tmp_path / "raw.h264", "-c copy")
    os.utime(path, (0, 1_000_004))
    with VideoFile(path) as video:
        assert (video.duration_s, video.get_start_time().timestamp()) == (4, 1_000_000)


@pytest.mark.parametrize("offsets_s", [(5000, 0), (0, 5000), (0, 0)])
def test_joined_transport_streams_play_on_without_motion(short_video, tmp_path, offsets_s):
    parts = [
        run_ffmpeg(short_video, tmp_path / f"{index}.ts", f"-c copy -output_ts_offset {offset_s}")
        for index, offset_s in enumerate(offsets_s)
    ]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    with VideoFile(path) as video:
        assert video.duration_s == pytest.approx(8, abs=0.01)
        frames = list(video.read_frames())
    assert frames[-1].time_s == pytest.approx(7.9, abs=0.01)
    assert sum(b.motion_time_s - a.motion_time_s > 1.5 for a, b in pairwise(frames)) == 1


def test_a_dahua_file_is_dated_by_the_recorders_local_clock(short_video, tmp_path, berlin):
    raw_path = run_ffmpeg(short_video, tmp_path / "raw.h264", "-c copy")
    with av.open(raw_path) as container, (tmp_path / "a.dav").open("wb") as file:
        for index, packet in enumerate(item for item in container.demux() if item.size):
            date = 26 << 26 | 7 << 22 | 14 << 17 | 22 << 12 | 30 << 6 | index // 10
            extension = bytes([0x80, 0, 40, 22, 0x81, 0, 8, 10])  # size, H.264, 10 fps
            frame_type, size = 0xFD if packet.is_keyframe else 0xFC, packet.size + 40
            file.write(
                struct.pack("<4sB3xIIIHBx", b"DHAV", frame_type, index, size, date, index * 100, 8)
            )
            file.write(extension + bytes(packet) + struct.pack("<4sI", b"dhav", size))
    with VideoFile(tmp_path / "a.dav") as video:
        assert video.get_start_time() == datetime(2026, 7, 14, 20, 30, tzinfo=UTC)
        assert video.duration_s == pytest.approx(4)


def test_a_copied_directory_is_scanned_and_skipped_paths_are_named(short_video, data, tmp_path):
    root = tmp_path / "nas"
    for name in (
        "a.mp4",
        "b.mp4.part",
        ".Trash-1000/c.mp4",
        "@eaDir/a.mp4/d.mp4",
        "#recycle/e.mp4",
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(short_video, root / name)
    (root / "cut.mp4").write_bytes(short_video.read_bytes()[:5000])
    (root / "a.idx").write_text("index")
    run_ffmpeg(short_video, root / "raw.mjpeg", "-t 1")
    arguments = ("scan", root, "--camera", "Square", "--data", data)
    log = run_shiftwatch(*arguments, "--fps", "0.5").stderr
    assert "in 28 s of video" in log
    assert f"Skipped 1 unreadable: {root / 'cut.mp4'}" in log
    assert "#recycle/ (1), *.idx (1), .Trash-1000/ (1), @eaDir/ (1)" in log
    assert "raw.mjpeg has too few frames for motion analysis" in log
    assert "--fps" in run_expecting_error(*arguments, "--fps", "nan")
