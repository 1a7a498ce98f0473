"""A webhook receiver and a real mosquitto broker, on loopback."""

import json
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from support.command import find_free_port, require_program, wait_until

SECRET = "whsec_" + "c2hpZnR3YXRjaCB0ZXN0IHNlY3JldCAx"
LOGIN = {"username": "device", "password": "br0ker pass"}


class WebhookReceiver(ThreadingHTTPServer):
    """Responds with `status`, or never if it is None. `tls_paths` is (certificate, key)."""

    def __init__(self, status=200, tls_paths=None):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.status = status
        self.response_headers = {}
        self.requests = []
        self.closed = threading.Event()
        if tls_paths:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls_paths)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        scheme = "https" if tls_paths else "http"
        self.settings = {"url": f"{scheme}://127.0.0.1:{self.server_port}/t0ken", "secret": SECRET}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def list_accepted_ids(self):
        return [json.loads(body)["id"] for status, _, body in self.requests if status == 200]


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.status
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((status, self.headers, body))
        if status is None:
            self.server.closed.wait()
            return
        self.send_response(status)
        for name, value in self.server.response_headers.items():
            self.send_header(name, value)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Broker:
    def __init__(self, directory, tls_paths=None):
        """`tls_paths` is (certificate, key), for a second listener on `tls_port`."""
        self.port = find_free_port()
        self.tls_port = find_free_port()
        self.settings = {"host": "127.0.0.1", "port": self.port, **LOGIN}
        self._config_path = directory / "broker.conf"
        password_path = directory / "passwords"
        subprocess.run(
            [require_program("mosquitto_passwd"), "-b", "-c", password_path, *LOGIN.values()],
            check=True,
        )
        lines = ["user root", f"password_file {password_path}", f"listener {self.port} 127.0.0.1"]
        if tls_paths:
            lines += [
                f"listener {self.tls_port} 127.0.0.1",
                f"certfile {tls_paths[0]}",
                f"keyfile {tls_paths[1]}",
            ]
        lines += ["persistence true", f"persistence_location {directory}/"]
        self._config_path.write_text("\n".join([*lines, ""]))

    def __enter__(self):
        self._process = subprocess.Popen([require_program("mosquitto"), "-c", self._config_path])
        wait_until(self._is_listening)
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()

    def _is_listening(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

    @contextmanager
    def subscribe_all(self, client_id="subscriber"):
        """Yields a growing list of (topic, payload). The session of `client_id` is persistent."""
        messages = []
        subscribed = threading.Event()
        client = Client(CallbackAPIVersion.VERSION2, client_id, clean_session=False)
        client.username_pw_set(*LOGIN.values())
        client.on_connect = lambda *_: client.subscribe("#", qos=1)
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _, __, message: messages.append((message.topic, message.payload))
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        try:
            assert subscribed.wait(30)
            yield messages
        finally:
            client.disconnect()
