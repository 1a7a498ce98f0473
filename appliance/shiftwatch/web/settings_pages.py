"""HTML routes for the settings, the first set-up, users and the audit log."""

from datetime import datetime
from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from shiftwatch.config.page_sections import describe_item
from shiftwatch.config.schema import RetentionConfig
from shiftwatch.store import access, aggregates, audit
from shiftwatch.web import api_cameras
from shiftwatch.web.api_settings import list_settings
from shiftwatch.web.context import ADMIN_ONLY, AppContextDependency
from shiftwatch.web.rendering import render_template
from shiftwatch.web.scope import ScopeDependency

router = APIRouter(dependencies=ADMIN_ONLY)

AUDIT_PAGE_SIZE = 200


@router.get("/settings")
def redirect_to_settings(context: AppContextDependency) -> Response:
    return RedirectResponse("/settings/users" if context.hub else "/settings/cameras", 303)


@router.get("/settings/users")
def show_users_page(context: AppContextDependency, request: Request) -> Response:
    with context.database.open_connection() as connection:
        users = access.list_users(connection)
    with context.open_connection() as connection:
        cameras = aggregates.list_camera_names(connection)
    return render_template(request, "users.html", users=users, cameras=cameras)


@router.get("/settings/audit")
def show_audit_page(
    context: AppContextDependency,
    request: Request,
    start: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> Response:
    entries = islice(audit.read_entries(context.data_directory), start, start + AUDIT_PAGE_SIZE)
    rows = [(datetime.fromisoformat(entry["time"]).timestamp(), entry) for entry in entries]
    next_start = start + AUDIT_PAGE_SIZE if len(rows) == AUDIT_PAGE_SIZE else None
    return render_template(request, "audit.html", rows=rows, next_start=next_start)


@router.get("/settings/{page}")
def show_settings_page(
    context: AppContextDependency,
    scope: ScopeDependency,
    request: Request,
    page: Literal["cameras", "receivers", "retention"],
) -> Response:
    return render_template(
        request,
        f"settings_{page}.html",
        items=list_settings(context),
        status=api_cameras.list_cameras(context, scope),
        default_retention=describe_item(RetentionConfig()),
    )


@router.get("/setup")
def show_setup_page(
    context: AppContextDependency,
    scope: ScopeDependency,
    request: Request,
    step: Literal["camera", "zone", "alerts"] = "camera",
    name: str = "",
) -> Response:
    if access.has_initial_password(context.database, scope.principal):
        return render_template(request, "setup.html", step="password")
    if context.hub:
        return RedirectResponse("/", 303)
    camera = api_cameras.find_camera(context, scope, name) if step == "zone" else None
    return render_template(
        request,
        "setup.html",
        step=step,
        camera=camera,
        file_settings=camera and api_cameras.get_file_settings(camera),
        status=api_cameras.list_cameras(context, scope),
    )
