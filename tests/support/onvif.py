"""An ONVIF camera on loopback: WS-Discovery, and the device and media services."""

import base64
import hashlib
import socketserver
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from xml.etree import ElementTree

LOGIN = ("admin", "p<ss & wörd")
CLOCK_ERROR = timedelta(days=-400)
STALE_HOST = "127.0.0.9"
"""The address that the camera advertises, at which nothing listens."""


def _build_envelope(body):
    return f'<Envelope xmlns="urn:test"><Body>{body}</Body></Envelope>'.encode()


def _is_authorized(request):
    if request.find(".//{*}UsernameToken") is None:
        return False
    username, digest, nonce, created = (
        request.findtext(f".//{{*}}{name}") for name in ("Username", "Password", "Nonce", "Created")
    )
    expected = hashlib.sha1(base64.b64decode(nonce) + (created + LOGIN[1]).encode()).digest()
    age = datetime.now(UTC) + CLOCK_ERROR - datetime.fromisoformat(created)
    return (username, base64.b64decode(digest)) == (LOGIN[0], expected) and abs(
        age.total_seconds()
    ) < 30


class _ServiceHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = ElementTree.fromstring(self.rfile.read(int(self.headers["content-length"])))
        operation = request.find("{*}Body")[0].tag.partition("}")[2]
        is_allowed = operation == "GetSystemDateAndTime" or _is_authorized(request)
        self.send_response(200 if is_allowed else 400)
        self.end_headers()
        body = self.build_body(operation, request) if is_allowed else "ter:NotAuthorized"
        self.wfile.write(_build_envelope(body))

    def build_body(self, operation, request):
        match operation:
            case "GetSystemDateAndTime":
                now = datetime.now(UTC) + CLOCK_ERROR
                names = ("Year", "Month", "Day", "Hour", "Minute", "Second")
                fields = "".join(f"<{name}>{getattr(now, name.lower())}</{name}>" for name in names)
                return f"<UTCDateTime><Date>{fields}</Date></UTCDateTime>"
            case "GetCapabilities":
                url = f"http://{STALE_HOST}:{self.server.server_port}/media"
                return f"<Media><XAddr>{url}</XAddr></Media>"
            case "GetProfiles":
                return "".join(
                    f'<Profiles token="{height}"><VideoEncoderConfiguration><Encoding>H264'
                    f"</Encoding><Resolution><Height>{height}</Height></Resolution>"
                    "</VideoEncoderConfiguration></Profiles>"
                    for height in (1080, 180, 360)
                )
        token = request.findtext(".//{*}ProfileToken")
        return f"<Uri>{self.server.stream_url.replace('127.0.0.1', STALE_HOST)}{token}</Uri>"

    def log_message(self, *_):
        pass


class _ProbeHandler(socketserver.DatagramRequestHandler):
    def handle(self):
        if b"NetworkVideoTransmitter" in self.rfile.read():
            self.socket.sendto(b"not XML", self.client_address)
            scopes = "onvif://www.onvif.org/name/Gate%20cam onvif://www.onvif.org/hardware/X1"
            url = f"http://{STALE_HOST}:{self.server.service_port}/device"
            match = f"<ProbeMatch><Scopes>{scopes}</Scopes><XAddrs>{url}</XAddrs></ProbeMatch>"
            self.wfile.write(_build_envelope(match))


@contextmanager
def start_onvif_camera(stream_url):
    """A profile's URL is `stream_url` followed by its height."""
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), _ServiceHandler) as service,
        socketserver.UDPServer(("127.0.0.1", 0), _ProbeHandler) as responder,
    ):
        service.stream_url, responder.service_port = stream_url, service.server_port
        for server in (service, responder):
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield SimpleNamespace(probe_address=responder.server_address)
        service.shutdown()
        responder.shutdown()
