"""Authentication, Host and Origin checks, and security headers for every route."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlencode, urlsplit

from fastapi import HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy.exc import DBAPIError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shiftwatch.store.access import Principal, check_token
from shiftwatch.web.context import AppContext
from shiftwatch.web.rendering import build_error_response, is_api_request

PUBLIC_PATHS = ("/healthz", "/login")
PUBLIC_PREFIXES = ("/static/", "/enter/")
MAX_BODY_BYTES = 500_000
SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "media-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


def authenticate_request(context: AppContext, request: Request) -> Principal | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    with context.database.open_connection() as connection:
        if scheme.lower() == "bearer":
            return check_token(connection, "api", token.strip())
        return check_token(connection, "session", request.cookies.get(context.cookie_name, ""))


def _check_host(context: AppContext, request: Request) -> None:
    """Prevent DNS rebinding: the Host header must be an allowed name or an IP address."""
    with suppress(ValueError):
        host = (urlsplit(f"//{request.headers.get('host', '')}").hostname or "").rstrip(".")
        if host in context.allowed_hosts or ip_address(host):
            return
    raise HTTPException(400, "this host name is not allowed. Add it to `hosts` under `web`")


def _check_write_request(context: AppContext, request: Request) -> None:
    """Prevent CSRF by checking the Origin header, and limit the body size."""
    headers = request.headers
    allowed_origins = (f"{request.url.scheme}://{headers['host']}", context.web_config.url)
    if origin := headers.get("origin"):
        is_cross_origin = origin not in allowed_origins
    else:
        is_cross_origin = context.cookie_name in request.cookies
    if is_cross_origin:
        raise HTTPException(
            403, "cross-origin request rejected. Behind a proxy, set `url` under `web`"
        )
    if "transfer-encoding" in headers:
        raise HTTPException(411, "send the body with a Content-Length")
    if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise HTTPException(413, f"the request body exceeds {MAX_BODY_BYTES // 1000} kB")


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, context: AppContext) -> None:
        self._app, self._context = app, context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if scope["path"].startswith("/static/") and message["status"] in (200, 304):
                    headers["cache-control"] = "max-age=600"
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request = Request(scope)
        try:
            rejection = await self._authorize_request(request)
        except (HTTPException, DBAPIError) as error:
            rejection = build_error_response(request, error)
        return await (rejection or self._app)(scope, receive, send_with_headers)

    async def _authorize_request(self, request: Request) -> Response | None:
        path = request.scope["path"]
        request.state.principal = None
        if path != "/healthz":  # container health checks use arbitrary host names
            _check_host(self._context, request)
        if request.method not in ("GET", "HEAD") and path != "/healthz":
            _check_write_request(self._context, request)
        if path in PUBLIC_PATHS or path.startswith(PUBLIC_PREFIXES):
            return None
        request.state.principal = await run_in_threadpool(
            authenticate_request, self._context, request
        )
        if request.state.principal:
            return None
        if is_api_request(request):
            message = "log in, or send `Authorization: Bearer TOKEN`. See `shiftwatch tokens add`"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        next_path = f"{path}?{request.url.query}".rstrip("?")
        if request.method != "GET" or next_path == "/":
            return RedirectResponse("/login", 303)
        return RedirectResponse(f"/login?{urlencode({'next': next_path})}", 303)
