"""Encodes rendered images as H.264, with settings like a camera's."""

from collections.abc import Callable
from pathlib import Path

import av

from shiftwatch.core.arrays import UInt8Array


def encode_video(
    path: Path, render_image: Callable[[float], UInt8Array], duration_s: float, rate_hz: int = 10
) -> None:
    """`render_image` returns (height, width, 3), BGR, for a time in seconds."""
    with av.open(f"file:{path}", "w") as container:
        options = {"preset": "ultrafast", "crf": "20", "g": str(2 * rate_hz)}
        stream = container.add_stream("h264", rate_hz, options)
        stream.cctx.height, stream.cctx.width = render_image(0).shape[:2]
        stream.codec_context.thread_count = 1  # so that the file is the same on every machine
        for index in range(round(duration_s * rate_hz)):
            image = av.VideoFrame.from_ndarray(render_image(index / rate_hz), "bgr24")
            container.mux(stream.encode(image))
        container.mux(stream.encode(None))
