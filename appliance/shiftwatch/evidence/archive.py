"""Streams the evidence archive in constant memory, without a temporary file."""

import hashlib
import json
import time
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import islice
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader
from sqlalchemy import Connection

from shiftwatch.core.clock import format_local_time, to_local_datetime
from shiftwatch.core.errors import UserError
from shiftwatch.store.gaps import MIN_GAP_S, SCANNED, Gap, subtract_spans
from shiftwatch.store.queries import (
    Event,
    get_clip_path,
    get_frames,
    get_jpeg,
    get_media_deletion_time,
)
from shiftwatch.store.search import EventFilter

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey

MAX_EVENTS = 1000


@dataclass(frozen=True)
class Evidence:
    events: Sequence[Event]
    gaps: Sequence[Gap] = ()
    event_filter: EventFilter | None = None
    """None if the events were chosen one by one."""


class _StreamBuffer(bytearray):
    """An unseekable file object, so zipfile never rewrites bytes that were already sent."""

    def write(self, data: bytes) -> int:
        self.extend(data)
        return len(data)

    def flush(self) -> None:
        pass

    def pop_bytes(self) -> bytes:
        data = bytes(self)
        self.clear()
        return data


def select_events(matches: Iterable[Event]) -> list[Event]:
    events = list(islice(matches, MAX_EVENTS + 1))
    if not events:
        raise UserError("no event matches, so there is nothing to export")
    if len(events) > MAX_EVENTS:
        raise UserError(f"over {MAX_EVENTS} events match. Choose a shorter period or one camera")
    return events


def _read_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            yield chunk


def _subtract_scanned_events(evidence: Evidence) -> list[Gap]:
    """Version 0.1.0 stored no coverage for scanned files, so only their events show it."""
    scans = defaultdict(list)
    for event in evidence.events:
        if event.file and event.start_s is not None:
            file_started_at = event.started_at - event.start_s
            scans[event.camera].append(Gap(event.camera, file_started_at, event.ended_at, SCANNED))
    return [
        part
        for gap in evidence.gaps
        for part in ([gap] if gap.is_deletion else subtract_spans(gap, scans[gap.camera]))
        if gap.is_deletion or part.length_s >= MIN_GAP_S
    ]


def _iterate_entries(
    connection: Connection, clips_root: Path | None, evidence: Evidence, fingerprint: str
) -> Iterator[tuple[str, Iterable[bytes]]]:
    entries = []
    for event in sorted(evidence.events, key=lambda event: event.started_at):
        event = replace(event, file=event.file and PurePath(event.file).name)  # no server path
        # Entry names contain no user input.
        timestamp = f"{to_local_datetime(event.started_at):%Y-%m-%dT%H%M%S%z}"
        gateway_suffix = event.id[36:]  # empty except on a hub
        directory = f"{timestamp}-{event.id[:13]}{gateway_suffix}"
        frames = get_frames(connection, event.id)
        frame_paths = {}
        for frame in frames:
            if jpeg := get_jpeg(connection, event.id, frame.number):
                frame_paths[frame.number] = f"{directory}/frame-{frame.number:03}.jpg"
                yield frame_paths[frame.number], [jpeg]
        if clip := get_clip_path(clips_root, event):
            yield f"{directory}/clip.mp4", _read_chunks(clip)
        yield f"{directory}/event.json", [json.dumps(event.to_json(frames), indent=2).encode()]
        media_deleted_at = get_media_deletion_time(connection, event.id)
        best_frame = next((frame for frame in frames if frame.number == event.best_frame), None)
        entries.append((event, directory, frame_paths, best_frame, bool(clip), media_deleted_at))
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    report = environment.get_template("report.html").render(
        entries=entries,
        gaps=_subtract_scanned_events(evidence),
        event_filter=evidence.event_filter,
        fingerprint=fingerprint,
        now=time.time(),
        version=version("shiftwatch"),
        format_datetime=format_local_time,
        is_hub=not clips_root,
    )
    yield "report.html", [report.encode()]


def stream_archive(
    connection: Connection,
    clips_root: Path | None,
    evidence: Evidence,
    key: EllipticCurvePrivateKey,
) -> Iterator[bytes]:
    from shiftwatch.evidence import signature  # takes 9 MB

    buffer = _StreamBuffer()
    manifest_lines = []

    def create_zip_info(name: str) -> zipfile.ZipInfo:
        # A device without a real-time clock may report 1970; ZIP timestamps start in 1980.
        info = zipfile.ZipInfo(name, max(time.localtime()[:6], (1980, 1, 1, 0, 0, 0)))
        info.external_attr = 0o100644 << 16
        return info

    with zipfile.ZipFile(buffer, "w") as archive:  # type: ignore[call-overload]
        for name, chunks in _iterate_entries(
            connection, clips_root, evidence, signature.compute_fingerprint(key.public_key())
        ):
            digest = hashlib.sha256()
            with archive.open(create_zip_info(name), "w") as file:
                for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
                    yield buffer.pop_bytes()
            manifest_lines.append(f"{digest.hexdigest()}  {name}\n")
        manifest = "".join(manifest_lines).encode()
        for name, content in (
            (signature.MANIFEST_FILE, manifest),
            (signature.SIGNATURE_FILE, key.sign(manifest, signature.ALGORITHM)),
            (signature.PUBLIC_KEY_FILE, signature.encode_public_key(key.public_key())),
        ):
            archive.writestr(create_zip_info(name), content)
    yield buffer.pop_bytes()
