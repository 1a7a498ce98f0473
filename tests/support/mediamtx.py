"""An independent RTSP server, on loopback, with a password."""

import json
import socket
import subprocess
from contextlib import contextmanager

from support.command import find_free_port, require_program, wait_until

USER, PASSWORD = "viewer", "p@ss#w0rd!+x"
_DISABLED_SERVERS = ("rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback")


@contextmanager
def _start_process(*command):
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def start_mediamtx(directory, **overrides):
    """Yields the RTSP port. `overrides` are mediamtx's settings."""
    port = find_free_port()
    settings = dict.fromkeys(_DISABLED_SERVERS, False) | {
        "logLevel": "error",
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": [
            {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
            {"user": "publisher", "pass": "publisher", "permissions": [{"action": "publish"}]},
        ],
        "paths": {"all_others": None},
    }
    (directory / "mediamtx.yml").write_text(json.dumps(settings | overrides))

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with _start_process(require_program("mediamtx"), directory / "mediamtx.yml"):
        wait_until(is_listening)
        yield port


def publish_video(video, port, path, loop=False):
    """Plays a video to the server in real time. Yields the process."""
    source = ["-re", "-stream_loop", "-1" if loop else "0", "-i", video]
    target = f"rtsp://publisher:publisher@127.0.0.1:{port}/{path}"
    sink = ["-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp", target]
    return _start_process(require_program("ffmpeg"), "-v", "error", *source, *sink)
