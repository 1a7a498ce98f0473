"""Routes for login, logout, password changes and API tokens."""

import re
from typing import Annotated, Literal
from unicodedata import normalize

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from shiftwatch.core.errors import UserError
from shiftwatch.store import access
from shiftwatch.store.access import Principal
from shiftwatch.web.context import ADMIN_ONLY, AppContext, AppContextDependency
from shiftwatch.web.rendering import render_template
from shiftwatch.web.scope import ScopeDependency, build_scope

router = APIRouter()

FormField = Annotated[str, Form()]


def _start_session(
    context: AppContext, request: Request, principal: Principal, redirect_path: str
) -> Response:
    is_local_path = re.fullmatch(r"/(?![/\\])[!-~]*", redirect_path)
    response = RedirectResponse(redirect_path if is_local_path else "/", 303)
    response.set_cookie(
        context.cookie_name,
        access.issue_token(context.database, "session", principal),
        max_age=int(access.LIFETIME_S["session"]),
        httponly=True,
        samesite="lax",
        secure=request.url.scheme == "https",
    )
    return response


def _verify_password(
    context: AppContext, request: Request, name: str, password: str
) -> Principal | None:
    address = request.client.host if request.client else ""
    name = normalize("NFC", name.strip())
    return context.login_rate_limiter.run_attempt(
        address, lambda: access.check_password(context.database, name, password)
    )


@router.get("/login")
def show_login_page(context: AppContextDependency, request: Request, next: str = "/") -> Response:
    return _render_login_page(context, request, next)


def _render_login_page(
    context: AppContext,
    request: Request,
    redirect_path: str,
    name: str = "",
    error_message: str = "",
    status_code: int = 200,
) -> Response:
    is_initial_login = access.create_initial_password(context.database) is not None
    if is_initial_login and not name:
        name = access.INITIAL_USER
    return render_template(
        request,
        "login.html",
        status_code,
        next=redirect_path,
        name=name,
        is_initial_login=is_initial_login,
        error_message=error_message,
    )


@router.post("/login")
def log_in(
    context: AppContextDependency,
    request: Request,
    name: FormField = "",
    password: FormField = "",
    next: FormField = "/",
) -> Response:
    try:
        principal = _verify_password(context, request, name, password)
    except HTTPException as error:
        response = _render_login_page(context, request, next, name, error.detail, error.status_code)
        response.headers.update(error.headers or {})
        return response
    if not principal:
        # The name is left out, because it may be a mistyped password.
        build_scope(request, Principal("unknown", "")).record_action("failed to log in")
        return _render_login_page(
            context, request, next, name, "the name or the password is wrong", 401
        )
    build_scope(request, principal).record_action("logged in")
    is_first_login = access.has_initial_password(context.database, principal) and next == "/"
    return _start_session(context, request, principal, "/setup" if is_first_login else next)


@router.get("/enter/{token}")
def redeem_login_link(context: AppContextDependency, request: Request, token: str) -> Response:
    """Start a session from a single-use link, which `shiftwatch demo` prints."""
    with context.database.open_connection() as connection:
        principal = access.check_token(connection, "link", token)
    if principal and access.delete_token(context.database, "link", token):
        build_scope(request, principal).record_action("logged in", detail="with a link")
        return _start_session(context, request, principal, "/")
    return RedirectResponse("/", 303)


@router.post("/logout")
def log_out(context: AppContextDependency, request: Request) -> Response:
    access.delete_token(context.database, "session", request.cookies.get(context.cookie_name, ""))
    response = RedirectResponse("/login", 303)
    response.delete_cookie(context.cookie_name)
    return response


def _render_account_page(
    context: AppContext,
    request: Request,
    status_code: int = 200,
    *,
    error_message: str = "",
    new_token: str = "",
    is_password_changed: bool = False,
) -> Response:
    from shiftwatch.evidence.signature import compute_fingerprint, load_device_key  # takes 9 MB

    with context.database.open_connection() as connection:
        users = access.list_users(connection)
        tokens = access.list_tokens(connection)
    return render_template(
        request,
        "account.html",
        status_code,
        has_password=request.state.principal in users,
        fingerprint=compute_fingerprint(load_device_key(context.data_directory).public_key()),
        tokens=tokens,
        error_message=error_message,
        new_token=new_token,
        is_password_changed=is_password_changed,
    )


@router.get("/account")
def show_account_page(
    context: AppContextDependency, request: Request, changed: bool = False
) -> Response:
    return _render_account_page(context, request, is_password_changed=changed)


@router.post("/account/password")
def change_password(
    context: AppContextDependency,
    scope: ScopeDependency,
    request: Request,
    old: FormField = "",
    new: FormField = "",
    repeat: Annotated[str | None, Form()] = None,
) -> Response:
    principal = _verify_password(context, request, request.state.principal.name, old)
    try:
        if not principal:
            raise UserError("the current password is wrong")
        _check_repetition(new, repeat)
        access.change_user(context.database, principal.name, new)
    except UserError as error:
        return _render_account_page(context, request, 400, error_message=str(error))
    scope.record_action("changed password")
    return _start_session(context, request, principal, "/account?changed=1")


def _check_repetition(password: str, repetition: str | None) -> None:
    if repetition not in (None, password):
        raise UserError("the two new passwords differ")


@router.post("/setup/password", dependencies=ADMIN_ONLY)
def replace_initial_password(
    context: AppContextDependency,
    scope: ScopeDependency,
    request: Request,
    new: FormField = "",
    repeat: FormField = "",
) -> Response:
    """The user has just logged in with the generated password, so it is not required again."""
    if not (
        scope.principal.is_admin and access.has_initial_password(context.database, scope.principal)
    ):
        return RedirectResponse("/account", 303)
    try:
        _check_repetition(new, repeat)
        access.change_user(context.database, scope.principal.name, new)
    except UserError as error:
        return render_template(
            request, "setup.html", 400, step="password", error_message=str(error)
        )
    scope.record_action("changed password")
    return _start_session(context, request, scope.principal, "/")


@router.post("/account/tokens", dependencies=ADMIN_ONLY)
def add_token(
    context: AppContextDependency,
    scope: ScopeDependency,
    request: Request,
    role: Annotated[Literal["viewer", "admin"], Form()],
    name: FormField,
) -> Response:
    try:
        token = access.issue_token(context.database, "api", Principal(name, role))
    except UserError as error:
        return _render_account_page(context, request, 400, error_message=str(error))
    scope.record_action("added token", detail=f"{name}, {role}")
    return _render_account_page(context, request, new_token=token)


@router.post("/account/revoke", dependencies=ADMIN_ONLY)
def revoke_token(
    context: AppContextDependency, scope: ScopeDependency, name: FormField
) -> Response:
    with context.database.begin_transaction() as connection:
        access.revoke_token(connection, name)
    scope.record_action("revoked token", detail=name)
    return RedirectResponse("/account", 303)
