"""Builds the FastAPI application from the routers and the security middleware."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from anyio.to_thread import current_default_thread_limiter
from fastapi import FastAPI, Security
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from sqlalchemy.exc import DBAPIError
from starlette.exceptions import HTTPException

from shiftwatch.core.errors import UserError
from shiftwatch.core.memory import freeze_startup_objects
from shiftwatch.web import (
    account,
    api_cameras,
    api_events,
    api_exports,
    api_settings,
    api_users,
    monitoring,
    pages,
    settings_pages,
    sites,
    stream,
)
from shiftwatch.web.context import AppContext
from shiftwatch.web.rendering import build_error_response, templates
from shiftwatch.web.security import SecurityMiddleware

THREAD_POOL_SIZE = 4
"""Smaller than the database connection pool, so no request waits for a connection."""


@asynccontextmanager
async def _initialize_app(_: FastAPI) -> AsyncIterator[None]:
    current_default_thread_limiter().total_tokens = THREAD_POOL_SIZE
    for name in templates.list_templates():
        templates.get_template(name)
    freeze_startup_objects()
    yield


def create_app(context: AppContext) -> FastAPI:
    app = FastAPI(
        title="Shiftwatch",
        version=version("shiftwatch"),
        openapi_url="/api/openapi.json",
        docs_url=None,  # both viewers load their scripts from the internet
        redoc_url=None,
        lifespan=_initialize_app,
    )
    app.state.context = context
    # Only documents the scheme in OpenAPI; SecurityMiddleware enforces it.
    bearer_scheme = [Security(HTTPBearer(auto_error=False))]
    camera_router = sites.api_router if context.hub else api_cameras.router
    for router in (
        stream.router,
        api_exports.router,
        api_events.router,
        api_users.router,
        camera_router,
    ):
        app.include_router(router, prefix="/api", dependencies=bearer_scheme)
    if not context.hub:
        app.include_router(api_settings.router, prefix="/api", dependencies=bearer_scheme)
    app.include_router(monitoring.router)
    camera_pages = sites.page_router if context.hub else pages.camera_router
    for router in (pages.router, account.router, settings_pages.router, camera_pages):
        app.include_router(router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    for error_type in (UserError, HTTPException, RequestValidationError, DBAPIError):
        app.add_exception_handler(error_type, build_error_response)
    app.add_middleware(SecurityMiddleware, context=context)
    return app
