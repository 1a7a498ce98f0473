"""Reads one frame of a camera for the settings page, whose own process does not decode video.

The argument is the data directory. Standard input is a `CameraConfig`, and output is JSON.
"""

import base64
import json
import sys
import time
from pathlib import Path

from shiftwatch.config.camera_url import CameraUrl
from shiftwatch.config.cameras import CameraConfig
from shiftwatch.config.schema import Config
from shiftwatch.core.errors import UserError
from shiftwatch.events.frame_renderer import FrameRenderer
from shiftwatch.offline.camera_settings import load_stream_masks
from shiftwatch.video.connection import CameraConnection, CameraError
from shiftwatch.video.decoder import Decoder
from shiftwatch.video.sampling import Frame
from shiftwatch.video.timestamps import LiveTimestampNormalizer

TIMEOUT_S = 20.0


def _read_frame(url: CameraUrl) -> Frame:
    deadline_s = time.monotonic() + TIMEOUT_S
    with CameraConnection(url) as connection:
        decoder = Decoder(connection.stream, LiveTimestampNormalizer())
        for packet in connection.read_packets():
            if frames := decoder.decode_packet(packet, time.monotonic()):
                return frames[0]
            if time.monotonic() > deadline_s:
                break
    raise CameraError(f"no keyframe came within {TIMEOUT_S:.0f} s. Set one every 2 s in the camera")


def main() -> None:
    url = CameraConfig.model_validate_json(sys.stdin.buffer.read()).parsed_url
    try:
        masks = load_stream_masks(Path(sys.argv[1]), Config(), [url.default_name], url)
        frame = _read_frame(url)
    except (CameraError, UserError) as error:
        json.dump({"error": str(error)}, sys.stdout)
        return
    picture = base64.b64encode(FrameRenderer(masks).render_jpeg(frame.image)).decode()
    json.dump({"picture": picture, "width": frame.size[0], "height": frame.size[1]}, sys.stdout)


if __name__ == "__main__":
    main()
