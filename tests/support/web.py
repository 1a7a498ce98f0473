"""The web server on loopback, and clients for it."""

import base64
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from shiftwatch.config.web import WebConfig
from shiftwatch.core.records import generate_id
from shiftwatch.ipc.control import serve_commands
from shiftwatch.store import access
from shiftwatch.store.database import Database
from shiftwatch.web.listener import open_listener
from shiftwatch.web.server import create_server
from support.command import require_program
from support.store_fixtures import render_jpeg

PASSWORD = "correct horse"
PHONE = {"viewport": {"width": 320, "height": 740}, "has_touch": True, "color_scheme": "dark"}


@dataclass
class WebServer:
    database: Database
    url: str

    def create_client(self, role=None, **options):
        """If `role` is given, the client sends an API token with that role."""
        client = httpx.Client(
            base_url=self.url, timeout=60, trust_env=False, **{"verify": False} | options
        )
        if role:
            token = access.issue_token(self.database, "api", access.Principal(generate_id(), role))
            client.headers["authorization"] = f"Bearer {token}"
        return client

    def log_in_user(self, name="ada", role="admin"):
        """Create a user and return a client that holds its session cookie."""
        access.add_user(self.database, name, PASSWORD, role)
        client = self.create_client(headers={"origin": self.url})
        assert client.post("/login", data={"name": name, "password": PASSWORD}).status_code == 303
        return client

    def create_login_link(self, role="admin"):
        token = access.issue_token(self.database, "link", access.Principal("guest", role))
        return f"{self.url}/enter/{token}"


@contextmanager
def start_web_server(data_directory, hub=None, **settings):
    """Run the server of `shiftwatch serve` in a thread."""
    web_config = WebConfig(listen="127.0.0.1:0", **settings)
    with Database(data_directory, create=True) as database:
        listener = open_listener(web_config)  # the server closes it
        server = create_server(data_directory, web_config, listener, hub=hub)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield WebServer(database, url)
        finally:
            server.should_exit = True


class FakeDaemon:
    """Answers control commands for one camera, "Porch", whose status a test can change."""

    def __init__(self):
        self.camera = {
            "name": "Porch",
            "state": "watching",
            "armed": True,
            "arming": "armed",
            "learnt_s": 600,
            "score": 0.2,
            "frames_analysed": 1,
            "frames_dropped": 0,
            "view_changed": False,
            "adapted_at": None,
            "privacy": [],
        }
        self.status = {"running": True, "healthy": True, "site": "home", "backend": "CPU"}
        self.responsive = threading.Event()
        self.responsive.set()

    def get_status(self):
        self.responsive.wait()
        return self.status | {"cameras": [self.camera]}

    def render_snapshot(self, camera):
        self.responsive.wait()
        return base64.b64encode(render_jpeg(0)).decode()


@contextmanager
def start_fake_daemon(data_directory):
    daemon = FakeDaemon()
    commands = {
        "status": daemon.get_status,
        "snapshot": daemon.render_snapshot,
        "apply_settings": lambda: None,
        "accept_view": lambda camera: daemon.camera.update(view_changed=False, state="learning"),
        "undo_adaptation": lambda camera: daemon.camera.update(adapted_at=None),
    }
    with serve_commands(data_directory, commands):
        try:
            yield daemon
        finally:
            daemon.responsive.set()


def get_web_server(daemon):
    """Return the web server of a daemon started by `start_daemon`."""
    return WebServer(Database(daemon.data), f"http://127.0.0.1:{daemon.port}")


def open_chromium(playwright):
    arguments = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    return playwright.chromium.launch(executable_path=require_program("chromium"), args=arguments)


def list_child_pids(pid):
    children_files = Path(f"/proc/{pid}/task").glob("*/children")
    return [
        int(child)
        for children_file in children_files
        for child in children_file.read_text().split()
    ]


def click_vertices(page, vertices):
    """Clicks in the shape editor, at fractions of the picture."""
    canvas = page.locator("#shapes")
    size = canvas.bounding_box()
    for x, y in vertices:
        canvas.click(position={"x": 1 + x * (size["width"] - 3), "y": 1 + y * (size["height"] - 3)})
