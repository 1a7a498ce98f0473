"""Reads a camera for a few seconds, and describes its stream."""

import time
from contextlib import closing

from shiftwatch.config.camera_url import CameraUrl
from shiftwatch.video.connection import CameraConnection, CameraError
from shiftwatch.video.decoder import Decoder
from shiftwatch.video.motion_clock import MAX_FRAME_INTERVAL_S, SLOW_STREAM_LIMITS
from shiftwatch.video.sampling import RATE_HZ
from shiftwatch.video.timestamps import LiveTimestampNormalizer


def probe_camera(url: CameraUrl, probe_s: float) -> list[str]:
    """Returns the lines of a report. Raises CameraError."""
    timestamps, keyframe_times_s, image = LiveTimestampNormalizer(), [], None
    packet_count = size_bytes = 0
    first_packet_s = 0.0
    with (
        CameraConnection(url) as connection,
        closing(Decoder(connection.stream, timestamps)) as decoder,
    ):
        codec = connection.stream.codec_context.name
        started_s = time.monotonic()
        for packet in connection.read_packets():
            now_s = timestamps.arrival_s = time.monotonic()
            first_packet_s = first_packet_s or now_s
            packet_count, size_bytes = packet_count + 1, size_bytes + packet.size
            keyframe_times_s += [now_s] * packet.is_keyframe
            for frame in decoder.decode_packet(packet, now_s):
                image = frame.image
            if now_s - started_s >= probe_s:
                break
        width, height = (
            connection.stream.codec_context.width,
            connection.stream.codec_context.height,
        )
    if keyframe_times_s and not image:
        raise CameraError(f"the camera's {codec} video cannot be decoded. Set H.264 or H.265")

    # Timestamps are used if there are any, because the first packets arrive in a burst.
    duration_s = (
        decoder.time_s
        if packet_count > 1 and keyframe_times_s and keyframe_times_s[0] == first_packet_s
        else 0
    )
    rate_hz = (packet_count - 1) / (duration_s or now_s - started_s)
    resolution = f"{width}x{height}" if image else "size not known yet"
    kbit_per_s = 8e-3 * size_bytes / probe_s
    rate_text = f"{rate_hz:.1f}" if rate_hz < 1 else f"{rate_hz:.0f}"
    lines = [f"It works: {codec}, {resolution}, {rate_text} fps, {kbit_per_s:.0f} kbit/s."]
    if len(keyframe_times_s) > 1:
        interval_s = (keyframe_times_s[-1] - keyframe_times_s[0]) / (len(keyframe_times_s) - 1)
        lines.append(f"A keyframe comes every {interval_s:.1f} s.")
    else:
        lines.append("Keyframes are far apart, which delays each start. Set one every 2 s.")
    if rate_hz < 1 / MAX_FRAME_INTERVAL_S:
        lines.append(f"It has {SLOW_STREAM_LIMITS}.")
    elif rate_hz < 0.8 * RATE_HZ:
        lines.append(f"It is slower than {RATE_HZ} fps, so alarms come later.")
    if width * height > 1280 * 720:
        lines.append(
            "A 640x360 substream would be analysed just as well, for far less work. "
            "This one can be its clip_url."
        )
    if codec != "h264":
        lines.append("Not every browser plays its clips. H.264 plays in all.")
    if decoder.damaged_count:
        lines.append(f"{decoder.damaged_count} frames were damaged. Check the network.")
    if timestamps.repair_count:
        lines.append(f"{timestamps.repair_count} timestamps were wrong; they are repaired.")
    return lines
