"""Queries on a hub's own tables: its gateways and their cameras' last reported state."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, text

from shiftwatch.core.clock import format_rfc3339
from shiftwatch.core.errors import UserError
from shiftwatch.core.time_text import format_duration

SILENCE_TIMEOUT_S = 120.0
"""Four report intervals."""


@dataclass(frozen=True, slots=True)
class Gateway:
    site: str
    state: str
    """`reporting`, `behind`, `silent`, `unheard` or `revoked`."""
    seen_at: float | None
    quiet_s: float | None
    """Time since `seen_at`, on the hub's clock."""
    problem: str | None
    page: str | None

    @property
    def is_reporting(self) -> bool:
        return self.state in ("reporting", "behind")

    @property
    def summary(self) -> str:
        if self.state == "silent":
            return f"silent for {format_duration(self.quiet_s or 0)}"
        descriptions = {"unheard": "not heard from yet", "behind": "catching up"}
        return descriptions.get(self.state, self.state)

    def to_json(self) -> dict[str, Any]:
        seen_at = self.seen_at and format_rfc3339(self.seen_at)
        return {"name": self.site, "state": self.state, "seen_at": seen_at, "problem": self.problem}


@dataclass(frozen=True, slots=True)
class EventOrigin:
    """The link to a replicated event on its gateway, and the verdict stored there."""

    url: str | None
    verdict: str | None
    verdict_label: str | None


def is_hub(connection: Connection) -> bool:
    return connection.dialect.name == "postgresql"


def list_gateways(connection: Connection) -> list[Gateway]:
    """Returns an empty list unless `connection` is to a hub."""
    query = text(
        "SELECT site, CASE WHEN revoked THEN 'revoked' WHEN seen_at IS NULL THEN 'unheard' "
        "WHEN hub_time() - seen_at > :silent_s THEN 'silent' WHEN behind THEN 'behind' "
        "ELSE 'reporting' END, seen_at, hub_time() - seen_at, problem, page "
        "FROM gateways ORDER BY lower(site), site"
    )
    rows = connection.execute(query, {"silent_s": SILENCE_TIMEOUT_S}) if is_hub(connection) else ()
    return [Gateway(*row) for row in rows]


def list_cameras_by_site(connection: Connection) -> defaultdict[str, list[dict[str, Any]]]:
    cameras_by_site = defaultdict(list)
    for row in connection.execute(text("SELECT * FROM cameras ORDER BY site, name")).mappings():
        cameras_by_site[row["site"]].append(dict(row))
    return cameras_by_site


def get_hub_status(connection: Connection, site_names: Collection[str] = ()) -> dict[str, Any]:
    """Cameras of a gateway that is not reporting get the state `silent`."""
    gateways = list_gateways(connection)
    if unknown_names := set(site_names) - {gateway.site for gateway in gateways}:
        raise UserError(
            f"no site is named '{min(unknown_names)}'. Leave out the filter to see them all"
        )
    if site_names:
        gateways = [gateway for gateway in gateways if gateway.site in site_names]
    cameras_by_site = list_cameras_by_site(connection)
    return {
        "sites": [gateway.to_json() | {"summary": gateway.summary} for gateway in gateways],
        "cameras": [
            camera if gateway.is_reporting else camera | {"state": "silent", "detail": None}
            for gateway in gateways
            if gateway.state != "revoked"
            for camera in cameras_by_site[gateway.site]
        ],
    }


def get_event_origin(connection: Connection, event_id: str) -> EventOrigin | None:
    query = text(
        "SELECT CASE WHEN NOT revoked THEN page || '/events/' || source_id END, gateway_verdict, "
        "gateway_verdict_label FROM events JOIN gateways USING (gateway) WHERE id = :id"
    )
    row = connection.execute(query, {"id": event_id}).first() if is_hub(connection) else None
    return EventOrigin(*row) if row else None
