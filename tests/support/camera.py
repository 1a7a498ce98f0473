"""A small RTSP camera, on loopback, with injectable faults."""

import base64
import hashlib
import itertools
import re
import socketserver
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

import av
import cv2

_CLOCK_HZ, _MTU = 90_000, 1400


@dataclass
class Recording:
    """Encoded pictures, in decoding order, as (display number, Annex B data)."""

    packets: list
    codec: str
    rate_hz: int


def encode_recording(
    render_image, duration_s, size=(320, 180), rate_hz=10, codec="h264", **options
):
    encoder = av.CodecContext.create({"h264": "libx264", "hevc": "libx265"}[codec], "w")
    encoder.width, encoder.height = size
    encoder.pix_fmt, encoder.framerate, encoder.thread_count = "yuv420p", rate_hz, 1
    encoder.time_base = 1 / encoder.framerate
    x265_options = {"x265-params": "log-level=none:bframes=0:open-gop=0"} if codec == "hevc" else {}
    encoder.options = (
        {"preset": "ultrafast", "crf": "20", "g": str(rate_hz)} | x265_options | options
    )
    packets = []
    for index in range(round(duration_s * rate_hz)):
        pixels = cv2.resize(render_image(index / rate_hz), size, interpolation=cv2.INTER_AREA)
        frame = av.VideoFrame.from_ndarray(pixels, "bgr24").reformat(format="yuv420p")
        frame.pts = index
        packets += encoder.encode(frame)
    packets += encoder.encode(None)
    return Recording([(item.pts, bytes(item)) for item in packets], codec, rate_hz)


def _packetize_nal_units(data, codec):
    """RFC 6184 and RFC 7798: each NAL unit whole, or in fragments."""
    for unit in filter(None, re.split(b"\0?\0\0\1", data)):
        if len(unit) <= _MTU:
            yield unit
            continue
        if codec == "h264":
            header, nal_type, body = bytes([unit[0] & 0xE0 | 28]), unit[0] & 0x1F, unit[1:]
        else:
            header, nal_type, body = (
                bytes([unit[0] & 0x81 | 98, unit[1]]),
                unit[0] >> 1 & 0x3F,
                unit[2:],
            )
        for start in range(0, len(body), _MTU):
            fragment_flags = (start == 0) << 7 | (start + _MTU >= len(body)) << 6
            yield header + bytes([fragment_flags | nal_type]) + body[start : start + _MTU]


@dataclass
class FakeCamera:
    """Plays `recording` in a loop. Any field may be changed while it runs.

    `behaviour` is one of: ok; gone (hangs up); mute (accepts, and says nothing); stalled (plays,
    and sends nothing); chatty (sends audio and keep-alives, but no video).
    """

    recording: Recording
    login: tuple | None = None
    digest: bool = False
    audio: bool = False
    behaviour: str = "ok"
    start_at: int = 0
    map_timestamp: object = None
    """Changes each timestamp: (pictures sent, ticks) -> ticks."""
    drops_packet: object = None
    """Whether to lose an RTP packet: (sequence number) -> bool."""
    speed: float = 1.0
    sent_count: int = 0
    _closed: threading.Event = field(default_factory=threading.Event)

    def __enter__(self):
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Session)
        self._server.daemon_threads, self._server.camera = True, self
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        self.url = f"rtsp://127.0.0.1:{self._server.server_address[1]}/stream"
        return self

    def __exit__(self, *_):
        self.behaviour = "gone"
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()


class _Session(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        self.camera, self.sequence = self.server.camera, itertools.count()
        with suppress(OSError):
            while self.camera.behaviour != "gone" and (line := self.rfile.readline().decode()):
                method, url, _ = line.split()
                lines = iter(lambda: self.rfile.readline().decode().strip(), "")
                headers = dict(item.split(": ", 1) for item in lines)
                if self.camera.behaviour != "mute" and self.handle_request(method, url, headers):
                    return self.stream_video()
        return None

    def is_authorized(self, method, authorization):
        user, password = self.camera.login
        if not self.camera.digest:
            return (
                authorization == "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
            )

        def hash_md5(text):
            return hashlib.md5(text.encode()).hexdigest()

        fields = dict(re.findall(r'(\w+)="([^"]*)"', authorization))
        secret, request = (
            hash_md5(f"{user}:cam:{password}"),
            hash_md5(f"{method}:{fields.get('uri')}"),
        )
        return fields.get("response") == hash_md5(f"{secret}:n0nce:{request}")

    def handle_request(self, method, url, headers):
        """Returns whether playing starts."""
        camera, status, extra, body = self.camera, "200 OK", "Session: 1\r\n", ""
        if camera.login and not self.is_authorized(method, headers.get("Authorization", "")):
            scheme = 'Digest realm="cam", nonce="n0nce"' if camera.digest else 'Basic realm="cam"'
            status, extra = "401 Unauthorized", f"WWW-Authenticate: {scheme}\r\n"
        elif "/stream" not in url:
            status = "404 Not Found"
        elif method == "DESCRIBE":
            self.codec = camera.recording.codec
            name = {"h264": "H264", "hevc": "H265"}[self.codec]
            body = "v=0\r\ns=cam\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\n"
            body += f"a=rtpmap:96 {name}/90000\r\na=control:video\r\n"
            body += "m=audio 0 RTP/AVP 0\r\na=control:audio\r\n" * camera.audio
        elif method == "SETUP":
            extra += f"Transport: {headers['Transport']}\r\n"
        self.wfile.write(
            f"RTSP/1.0 {status}\r\nCSeq: {headers['CSeq']}\r\n{extra}"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        return method == "PLAY" and status == "200 OK"

    def send_packet(self, channel, packet):
        self.wfile.write(struct.pack(">cBH", b"$", channel, len(packet)) + packet)

    def stream_video(self):
        camera, next_frame_s, ticks, start = self.camera, time.monotonic(), 0, self.camera.start_at
        while True:
            recording = camera.recording
            step = _CLOCK_HZ // recording.rate_hz
            for index, data in recording.packets[start:]:
                next_frame_s += 1 / recording.rate_hz / camera.speed
                if (
                    camera._closed.wait(next_frame_s - time.monotonic())
                    or camera.behaviour == "gone"
                ):
                    return
                if camera.behaviour == "ok":
                    self.send_frame(data, ticks + index * step, recording.codec)
                if camera.behaviour == "chatty":
                    self.send_packet(1, struct.pack(">BBHI", 0x80, 201, 1, 1))
                if camera.audio and camera.behaviour in ("ok", "chatty"):
                    self.send_packet(
                        2, struct.pack(">BBHII", 0x80, 0, index, index * 800, 2) + bytes(800)
                    )
                if camera.recording is not recording:
                    break
            ticks, start = ticks + (index + 1) * step, 0

    def send_frame(self, data, ticks, codec):
        camera = self.camera
        ticks = camera.map_timestamp(camera.sent_count, ticks) if camera.map_timestamp else ticks
        payloads = list(_packetize_nal_units(data, codec))
        for index, payload in enumerate(payloads, 1):
            marker, sequence = (index == len(payloads)) << 7, next(self.sequence)
            if not (camera.drops_packet and camera.drops_packet(sequence)):
                header = struct.pack(
                    ">BBHII", 0x80, marker | 96, sequence % 2**16, ticks % 2**32, 1
                )
                self.send_packet(0, header + payload)
        camera.sent_count += 1
