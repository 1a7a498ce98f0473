"""Site routes, which replace the camera routes on a hub."""

from typing import Any

from fastapi import APIRouter, Request, Response

from shiftwatch.store.sites import get_hub_status, list_cameras_by_site, list_gateways
from shiftwatch.web.context import AppContextDependency
from shiftwatch.web.rendering import render_template
from shiftwatch.web.scope import ALL_CAMERAS_ONLY

api_router = APIRouter(tags=["cameras"], dependencies=ALL_CAMERAS_ONLY)
page_router = APIRouter(dependencies=ALL_CAMERAS_ONLY)


@api_router.get("/cameras")
def list_sites(context: AppContextDependency) -> dict[str, Any]:
    """The output of `shiftwatch status --database`."""
    with context.open_connection() as connection:
        return get_hub_status(connection)


@page_router.get("/cameras")
def show_sites_page(context: AppContextDependency, request: Request) -> Response:
    with context.open_connection() as connection:
        gateways = list_gateways(connection)
        cameras = list_cameras_by_site(connection)
    gateways.sort(
        key=lambda gateway: (gateway.state == "revoked", gateway.is_reporting, not gateway.problem)
    )
    return render_template(request, "sites.html", gateways=gateways, cameras=cameras)
