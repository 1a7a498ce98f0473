"""Simulated gateways, and a proxy that drops their connections to the hub."""

import logging
import random
import select
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace

from sqlalchemy import select as select_rows

from shiftwatch.config.hub import parse_hub_url
from shiftwatch.core.records import CoverageRecord, EventRecord, FrameRecord
from shiftwatch.hub import replicator
from shiftwatch.store import changes, history, queries, schema
from shiftwatch.store.database import Database
from shiftwatch.store.event_writes import save_event
from shiftwatch.store.recovery import close_interrupted_events
from shiftwatch.store.reviews import review_event
from support.postgres import build_daemon_status


def simulate_activity(database, rng, booted_at):
    """Stores an event and coverage in two commits, reviews an event, and applies a clock step."""
    now_s = rng.uniform(0, 1000)
    event = EventRecord("Gate", "anomaly", "fast", "faster", now_s, now_s + 1, score=1.2)
    origin = {"site": "local name", "boot_id": "boot", "boot_s": now_s}
    span = CoverageRecord("Gate", "watching", None, now_s, now_s + 1)
    for step in range(2):
        frames = [
            FrameRecord(n, now_s + n, rng.random(), 0.5, 0.5, (0, 0, 1, 1), rng.randbytes(999))
            for n in range(2 * step, 2 * step + 2)
        ]
        with database.begin_transaction() as connection:
            save_event(connection, event, frames, booted_at, origin)
            history.save_coverage(connection, span, "boot", booted_at)
        event = replace(event, ended_s=now_s + 4, ongoing=False, score=2.0)
        span = replace(span, ended_s=now_s + 4)
        time.sleep(rng.uniform(0, 0.5))
    with database.begin_transaction() as connection:
        reviewed_id = rng.choice(connection.scalars(select_rows(schema.events.c.id)).all())
        verdict = rng.choice(["real", "false", None])
        review_event(connection, reviewed_id, {"verdict": verdict, "pinned": rng.random() < 0.5})
        history.correct_timestamps(connection, "boot", booted_at)


def count_events(database):
    with database.open_connection() as connection:
        return connection.exec_driver_sql("SELECT count(*) FROM events").scalar()


def run_gateway(data_directory, url, seed, target_event_count):
    """Runs a replicator with short intervals, and a thread that stores events until the
    database holds `target_event_count`.
    """
    logging.disable(logging.WARNING)
    replicator.POLL_INTERVAL_S, replicator.MAX_RETRY_DELAY_S, changes.MAX_BATCH_ROWS = 0.5, 1.0, 3
    database, rng = Database(data_directory), random.Random(seed)
    with database.begin_transaction() as connection:
        close_interrupted_events(connection, data_directory)

    def store_events():
        for count in range(count_events(database), target_event_count):
            simulate_activity(database, rng, 1.7e9 + 100 * (count // 5))

    threading.Thread(target=store_events, daemon=True).start()
    replicator.HubReplicator(
        data_directory, parse_hub_url(url), lambda: build_daemon_status(database)
    ).run()


def read_events_by_site(connection):
    """Returns (event, frames) pairs by site, with the gateway's normalized_event event ids."""
    events_by_site = {}
    for event in queries.find_events(connection, queries.EventFilter()):
        frames = [
            (replace(frame, taken_at=round(frame.taken_at - event.started_at, 3)), jpeg)
            for frame in queries.get_frames(connection, event.id)
            for jpeg in [queries.get_jpeg(connection, event.id, frame.number)]
        ]
        normalized_event = replace(event, id=event.id[:36], site="")
        events_by_site.setdefault(event.site, []).append((normalized_event, frames))
    return events_by_site


@contextmanager
def start_faulty_proxy(port, seed):
    """Proxies a loopback port. While `is_faulty`, it drops most connections: after a random
    number of bytes, or just after forwarding a COMMIT, so that the reply is lost.
    """
    rng = random.Random(seed)

    class ProxyHandler(socketserver.BaseRequestHandler):
        def handle(self):
            remaining_bytes = rng.randrange(25_000)
            drops_at_commit = rng.random() < 0.25
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as hub:
                peers = {self.request: hub, hub: self.request}
                for endpoint in peers:
                    endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while data := (endpoint := select.select(list(peers), [], [])[0][0]).recv(65_536):
                    peers[endpoint].sendall(data[:remaining_bytes] if server.is_faulty else data)
                    remaining_bytes -= len(data)
                    if server.is_faulty and (
                        remaining_bytes <= 0 or (drops_at_commit and b"COMMIT" in data)
                    ):
                        server.dropped_connections.append(remaining_bytes)
                        return

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 64

    with Server(("127.0.0.1", 0), ProxyHandler) as server:
        server.is_faulty, server.dropped_connections = True, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
