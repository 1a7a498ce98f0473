"""What one request's user may see, and the recording of what that user does."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from sqlalchemy import Connection

from shiftwatch.store import queries
from shiftwatch.store.access import Principal
from shiftwatch.store.audit import record_action
from shiftwatch.store.search import EventFilter
from shiftwatch.web.filters import FilterQuery


@dataclass(frozen=True)
class UserScope:
    principal: Principal
    address: str
    data_directory: Path

    def require_camera(self, name: str) -> None:
        if not self.principal.can_view(name):
            raise HTTPException(404, f"there is no camera named '{name}'")

    def build_filter(self, query: FilterQuery) -> EventFilter:
        event_filter = query.to_event_filter()
        for name in event_filter.cameras:
            self.require_camera(name)
        return replace(event_filter, cameras=event_filter.cameras or self.principal.cameras)

    def get_event(self, connection: Connection, event_id: str) -> queries.Event:
        return queries.get_event(connection, event_id, self.principal.cameras)

    @property
    def actor(self) -> str:
        return f"{self.principal.name} ({self.address})"

    def record_action(self, action: str, camera: str = "", detail: str = "") -> None:
        record_action(self.data_directory, self.actor, action, camera, detail)


def build_scope(request: Request, principal: Principal) -> UserScope:
    address = request.client.host if request.client else "unknown address"
    return UserScope(principal, address, request.app.state.context.data_directory)


async def _get_scope(request: Request) -> UserScope:
    return build_scope(request, request.state.principal)


async def _require_all_cameras(request: Request) -> None:
    if request.state.principal.cameras:
        raise HTTPException(403, "this covers every camera, and you are limited to some")


ScopeDependency = Annotated[UserScope, Depends(_get_scope)]
ALL_CAMERAS_ONLY = [Depends(_require_all_cameras)]
