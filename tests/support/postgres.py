"""A real PostgreSQL on loopback, with hubs and gateways for it."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg
from sqlalchemy import text

from shiftwatch.config.hub import parse_hub_url
from shiftwatch.hub import gateways
from shiftwatch.hub.connection import connect_to_hub
from shiftwatch.hub.database import HubDatabase
from shiftwatch.hub.replicator import HubReplicator
from shiftwatch.store import history
from shiftwatch.store.database import Database
from support.command import find_free_port, require_dependency, wait_until
from support.web import list_child_pids

OWNER_PASSWORD = "owners-own-password"
# PostgreSQL refuses to run as root.
SERVER_USER_OPTIONS = (
    {"user": "nobody", "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
)


def find_postgres_directory():
    """Returns the directory of the server's programs, which Debian keeps off the PATH."""
    initdb_path = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    return Path(require_dependency(initdb_path, "PostgreSQL's server")).resolve().parent


class Cluster:
    def __init__(self, directory, settings):
        self.directory = directory
        self.data_directory = directory / "data"
        self.port = find_free_port()
        self.log_path = directory / "log"
        self._settings = [f"--{name}={value}" for name, value in settings.items()]
        auth_options = ["--username=postgres", "--auth-local=trust", "--auth-host=scram-sha-256"]
        self.run_command(
            find_postgres_directory() / "initdb",
            "--no-sync",
            "--locale=C",
            "-EUTF8",
            *auth_options,
            self.data_directory,
        )

    def run_command(self, *command, **options):
        subprocess.run(
            command,
            check=True,
            stdout=subprocess.DEVNULL,
            cwd=self.directory,
            **SERVER_USER_OPTIONS,
            **options,
        )

    def start(self):
        command = [
            find_postgres_directory() / "postgres",
            "-D",
            self.data_directory,
            "-k",
            self.directory,
            *self._settings,
        ]
        command += ["-h", "127.0.0.1", "-p", str(self.port)]
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                command, stderr=log, cwd=self.directory, **SERVER_USER_OPTIONS
            )

        def is_ready():
            assert self.process.poll() is None, self.log_path.read_text()[-2000:]
            conninfo = f"host={self.directory} port={self.port}".encode()
            return psycopg.pq.PGconn.ping(conninfo) == psycopg.pq.Ping.OK

        wait_until(is_ready, 120)

    def connect_as_superuser(self, database="postgres"):
        location = {"host": str(self.directory), "port": self.port, "dbname": database}
        return psycopg.connect(user="postgres", autocommit=True, **location)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(120)

    def kill(self):
        """Sends SIGKILL to every process of this cluster."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        child_pids = list_child_pids(self.process.pid)
        for pid in child_pids:  # none can be reaped meanwhile, so each pid is still its own
            os.kill(pid, signal.SIGKILL)
        stat_paths = [Path(f"/proc/{pid}/stat") for pid in child_pids]
        wait_until(lambda: all(") Z " in path.read_text() for path in stat_paths))
        self.process.kill()
        self.process.wait()

    def build_url(self, database=None):
        database = database or f"hub_{secrets.token_hex(4)}"
        return f"postgresql://keeper:{OWNER_PASSWORD}@127.0.0.1:{self.port}/{database}"

    def create_hub(self):
        return OwnedHub(self.build_url(), initialize=True)


@contextmanager
def start_cluster(**settings):
    """The hubs' owner is not a superuser, as on a managed server."""
    with tempfile.TemporaryDirectory(prefix="shiftwatch-pg-") as directory:
        if SERVER_USER_OPTIONS:
            shutil.chown(directory, SERVER_USER_OPTIONS["user"])
        server = Cluster(Path(directory), {"fsync": "off", "autovacuum": "off"} | settings)
        server.start()
        try:
            with server.connect_as_superuser() as connection:
                connection.execute(
                    f"CREATE ROLE keeper LOGIN CREATEDB CREATEROLE PASSWORD '{OWNER_PASSWORD}'"
                )
            yield server
        finally:
            server.stop()


class OwnedHub(HubDatabase):
    def __init__(self, url, initialize=False):
        super().__init__(url, initialize)
        self.url = url

    def enrol(self, site, database=None):
        role, password = gateways.enrol_gateway(self, site)
        location = f"127.0.0.1:{self.address.port}/{self.address.database}"
        return Gateway(role, f"postgresql://{role}:{password}@{location}", database)

    def execute_sql(self, statement, **values):
        with self.begin_transaction() as connection:
            result = connection.execute(text(statement), values)
            return [tuple(row) for row in result] if result.returns_rows else None


def build_daemon_status(database):
    """Returns the status of a daemon that watches the database's cameras."""
    with database.open_connection() as connection:
        cameras = history.load_counters(connection)
    return {"cameras": [camera | {"state": "watching"} for camera in cameras]}


@dataclass
class Gateway:
    role: str
    url: str
    database: Database

    def replicate(self, **status):
        replicator = HubReplicator(
            self.database.directory,
            parse_hub_url(self.url),
            lambda: build_daemon_status(self.database) | status,
        )
        replicator.replicate_pending(self.database)

    def connect(self):
        return connect_to_hub(parse_hub_url(self.url), autocommit=True)

    def get_hub_event_id(self, event_id):
        return f"{event_id}-{self.role}"
