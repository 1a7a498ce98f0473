"""Template rendering, and error responses as HTML or JSON."""

import re
import time
from datetime import date, datetime, timedelta
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from sqlalchemy.exc import DBAPIError
from starlette.exceptions import HTTPException

from shiftwatch.core.clock import to_local_datetime
from shiftwatch.core.redaction import redact_secrets
from shiftwatch.core.time_text import format_duration, parse_time
from shiftwatch.ipc.control import DaemonNotRunningError
from shiftwatch.store.queries import EventNotFoundError

_STATUS_CODES: dict[type, int] = {EventNotFoundError: 404, DaemonNotRunningError: 503}


def format_day(unix_time: float) -> str:
    day = to_local_datetime(unix_time).date()
    today = to_local_datetime(time.time()).date()
    if day == today:
        return "Today"
    if day == today - timedelta(days=1):
        return "Yesterday"
    text = f"{day:%a} {day.day} {day:%b}"
    return text if day.year == today.year else f"{text} {day.year}"


def format_datetime(unix_time: float) -> str:
    local_time = to_local_datetime(unix_time)
    # The zone is shown only in the hour that is repeated in autumn.
    naive_time = local_time.replace(tzinfo=None)
    is_ambiguous = naive_time.replace(fold=0).timestamp() != naive_time.replace(fold=1).timestamp()
    zone = f" {local_time:%Z}" if is_ambiguous else ""
    return f"{format_day(unix_time)} {local_time:%H:%M:%S}{zone}"


def format_filter_value(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, date):
        return format_day(datetime(value.year, value.month, value.day, 12).timestamp())  # noqa: DTZ001
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\dT", value):
        return format_datetime(parse_time(value, time.time()))
    return str(value)


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters |= {
    "format_day": format_day,
    "format_time": lambda unix_time: f"{to_local_datetime(unix_time):%H:%M:%S}",
    "format_datetime": format_datetime,
    "format_filter_value": format_filter_value,
    "format_duration": format_duration,
    "capitalize_first": capitalize_first,
}


def render_template(
    request: Request, template_name: str, status_code: int = 200, /, **variables: Any
) -> HTMLResponse:
    time_zone = f"{to_local_datetime(time.time()):%Z}"
    variables |= {
        "principal": request.state.principal,
        "time_zone": time_zone,
        "hub": request.app.state.context.hub,
    }
    page = templates.get_template(template_name).render(variables)
    return HTMLResponse(page, status_code)


def is_api_request(request: Request) -> bool:
    return str(request.scope["path"]).startswith(("/api/", "/metrics"))


def build_error_response(request: Request, error: Exception) -> Response:
    status_code, detail = _STATUS_CODES.get(type(error), 400), str(error)
    if isinstance(error, HTTPException):
        status_code, detail = error.status_code, error.detail
    elif isinstance(error, DBAPIError):
        cause = redact_secrets(str(error.orig)).partition("\n")[0]
        status_code, detail = 503, f"the database is unavailable: {cause}"
    elif isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        location = " > ".join(map(str, first_error["loc"][1:] or first_error["loc"]))
        detail = f"{location}: {first_error['msg'].removeprefix('Value error, ')}"
    # A link to a download opens in the browser itself, which must not show raw JSON.
    if is_api_request(request) and "text/html" not in request.headers.get("accept", ""):
        response: Response = JSONResponse({"detail": detail}, status_code)
    else:
        response = render_template(
            request, "error.html", status_code, detail=detail, status_code=status_code
        )
    response.headers.update(getattr(error, "headers", None) or {})
    return response
