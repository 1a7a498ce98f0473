"""One connection to a live camera, with FFmpeg's errors translated into messages for users."""

import errno
import time
from collections.abc import Iterator
from itertools import islice
from typing import Self

import av
from av.container import InputContainer

from shiftwatch.config.camera_url import CameraUrl
from shiftwatch.video.decoder import IMAGE_FORMATS, UNTIMED_FORMATS, Packet

OPEN_TIMEOUT_S = READ_TIMEOUT_S = 5.0
SNAPSHOT_INTERVAL_S = 0.5
# An unchanged snapshot is passed on only after this time. The poll after it is delayed, so that
# no flow is computed from an image whose true age is unknown.
MAX_SNAPSHOT_AGE_S, STALE_SNAPSHOT_INTERVAL_S = 4.0, 2.0
_TCP_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "video"}
_UDP_OPTIONS = _TCP_OPTIONS | {"rtsp_transport": "udp", "buffer_size": str(4 << 20)}
_OPTIONS = {
    "protocol_whitelist": "rtsp,rtsps,rtmp,rtmps,rtp,udp,tcp,tls,http,https,crypto",
    # The defaults would probe 5 s of the stream before returning its first frame.
    "analyzeduration": "200000",
    "fpsprobesize": "0",
}


class CameraError(Exception):
    """Why a camera gives no video. The message is safe to show."""


class CameraLoginError(CameraError):
    pass


def _translate_error(error: av.FFmpegError, timed_out: bool, is_streaming: bool) -> CameraError:
    """Never uses the text of `error`, which contains the whole URL."""
    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        return CameraLoginError("the camera refused the login. Check the username and password")
    if timed_out:  # PyAV reports a read timeout as invalid data
        return CameraError(
            "the camera stopped sending video"
            if is_streaming
            else "the camera does not answer. Check its address, its power and the network"
        )
    if is_streaming:
        return CameraError("the camera closed the connection")
    if isinstance(error, av.HTTPNotFoundError | av.HTTPBadRequestError):
        return CameraError("the camera has no stream at this path. Check the end of the URL")
    messages_by_errno = {
        errno.ECONNREFUSED: "nothing listens at this address. Check the port, and that RTSP is on",
        errno.EHOSTUNREACH: "the camera cannot be reached. Check its address and its power",
        errno.ENETUNREACH: "the camera's network cannot be reached. Check this device's network",
        errno.EIO: "the host name is unknown, or the connection broke. Check the URL",
    }
    default_message = (
        f"the camera disconnected, or sent no usable stream ({error.strerror}). Check the URL"
    )
    return CameraError(messages_by_errno.get(error.errno or 0, default_message))


def _open_container(url: CameraUrl) -> InputContainer:
    """Tries RTSP over TCP first, and over UDP if the camera answers but rejects that."""
    attempts = [_TCP_OPTIONS, _UDP_OPTIONS] if url.secret_url.startswith("rtsp:") else [{}]
    if url.secret_url.startswith("rtsps:"):
        attempts = [_TCP_OPTIONS]
    failures = []
    for options in attempts:
        started_s = time.monotonic()
        try:
            return av.open(
                url.secret_url,
                container_options=_OPTIONS | options,
                timeout=(OPEN_TIMEOUT_S, READ_TIMEOUT_S),
            )
        except av.FFmpegError as error:
            timed_out = time.monotonic() - started_s >= OPEN_TIMEOUT_S
            failures.append(_translate_error(error, timed_out, False))
            is_unreachable = timed_out or isinstance(error, ConnectionRefusedError)
            if is_unreachable or isinstance(failures[-1], CameraLoginError):
                break
    raise failures[-1]


class CameraConnection:
    """Raises CameraError. Use it as a context manager, on one thread."""

    def __init__(self, url: CameraUrl) -> None:
        self._url, self._container = url, _open_container(url)
        streams = [stream for stream in self._container.streams.video if stream.codec_context]
        if not streams:
            self._container.close()
            raise CameraError("the stream has no video that can be decoded. Set H.264 or H.265")
        self.stream = streams[0]
        self.has_timestamps = self._container.format.name not in UNTIMED_FORMATS | IMAGE_FORMATS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def read_packets(self) -> Iterator[Packet]:
        """Yields video packets until it raises. Audio and keep-alives do not reset the timeout."""
        last_packet_s, packet_count, first_data = time.monotonic(), 0, b""
        try:
            for packet in self._container.demux():
                if packet.size and packet.stream_index == self.stream.index:
                    packet_count, first_data = packet_count + 1, first_data or bytes(packet)
                    yield packet
                    last_packet_s = time.monotonic()
                elif time.monotonic() - last_packet_s >= READ_TIMEOUT_S:
                    raise av.ExitError(errno.ETIMEDOUT, "")
            if packet_count == 1 and self._container.format.name in IMAGE_FORMATS:
                yield from self._poll_snapshots(first_data)
            raise av.EOFError(0, "")
        except av.FFmpegError as error:
            raise _translate_error(
                error, time.monotonic() - last_packet_s >= READ_TIMEOUT_S, True
            ) from None

    def _poll_snapshots(self, previous_data: bytes) -> Iterator[Packet]:
        """Requests the URL repeatedly, and yields each new image."""
        yielded_s = time.monotonic()
        next_poll_s = yielded_s + SNAPSHOT_INTERVAL_S
        while True:
            time.sleep(max(next_poll_s - time.monotonic(), 0))
            next_poll_s = time.monotonic() + SNAPSHOT_INTERVAL_S
            with _open_container(self._url) as container:
                data = b"".join(map(bytes, islice(container.demux(), 1)))
            if not data:
                return
            if data == previous_data:
                if time.monotonic() - yielded_s < MAX_SNAPSHOT_AGE_S:
                    continue
                next_poll_s = time.monotonic() + STALE_SNAPSHOT_INTERVAL_S
            packet = av.Packet(data)
            packet.is_keyframe = True
            previous_data, yielded_s = data, time.monotonic()
            yield packet
