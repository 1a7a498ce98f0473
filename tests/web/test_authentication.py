import re
import stat

import pytest
from fastapi import HTTPException

from shiftwatch.store import access
from shiftwatch.web import (
    account,
    api_cameras,
    api_events,
    api_exports,
    api_settings,
    api_users,
    pages,
    rate_limiter,
    settings_pages,
    stream,
)
from support.command import run_expecting_error, run_shiftwatch
from support.store_fixtures import add_event
from support.web import PASSWORD, start_web_server


def log_in(server, name, password, **fields):
    return server.create_client().post(
        "/login", data={"name": name, "password": password, **fields}
    )


def list_protected_routes(server):
    event = add_event(server.database, clip=b"clip")
    prefixes = {
        "/api": (api_cameras, api_events, api_exports, api_settings, api_users, stream),
        "": (pages, account, settings_pages),
    }
    routes = [("GET", "/metrics"), ("GET", "/api/openapi.json")] + [
        (
            min(route.methods),
            prefix
            + route.path.format(
                event_id=event, number=0, token="x", section="notify", page="cameras"
            ),
        )
        for prefix, modules in prefixes.items()
        for module in modules
        for route in module.router.routes
    ]
    return [(method, path) for method, path in routes if path not in ("/login", "/enter/x")]


def test_all_routes_except_healthz_require_authentication(server):
    protected_routes = list_protected_routes(server)
    assert len(protected_routes) > 20
    for headers in ({}, {"authorization": "Bearer wrong"}):
        anonymous_client = server.create_client(headers=headers)
        for method, path in protected_routes:
            response = anonymous_client.request(method, path)
            assert response.status_code == 401 or response.headers["location"].startswith(
                "/login"
            ), path
    assert anonymous_client.get("/healthz").json() == {"status": "ok"}
    assert "default-src 'none'" in anonymous_client.get("/login").headers["content-security-policy"]


def test_viewer_role_is_read_only(server):
    viewer = server.log_in_user("vi", "viewer")
    for method, path in list_protected_routes(server):
        if method != "GET" and path not in ("/logout", "/account/password"):
            assert viewer.request(method, path).status_code == 403, path
    assert viewer.get("/api/events").status_code == 200


def test_initial_password_is_private_and_invalidated_by_change(server):
    file = server.database.directory / "initial-password"
    first = file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert [log_in(server, "admin", password).status_code for password in ("", "admin")] == [
        401,
        401,
    ]
    browser, other = (server.create_client(headers={"origin": server.url}) for _ in range(2))
    for client in (browser, other):
        response = client.post("/login", data={"name": "admin", "password": first})
        assert re.search("HttpOnly.*SameSite=lax", response.headers["set-cookie"])
    change = browser.post("/account/password", data={"old": first, "new": "short"})
    assert "8 to 256" in change.text
    browser.post("/account/password", data={"old": first, "new": PASSWORD})
    assert [client.get("/api/events").status_code for client in (browser, other)] == [200, 401]
    assert not file.exists()
    assert log_in(server, "admin", first).status_code == 401
    session_cookies = dict(browser.cookies)
    database_bytes = b"".join(
        path.read_bytes() for path in server.database.directory.glob("events.db*")
    )
    assert not any(
        secret.encode() in database_bytes for secret in (PASSWORD, first, *session_cookies.values())
    )
    browser.post("/logout")
    assert server.create_client(cookies=session_cookies).get("/api/events").status_code == 401


def test_login_rate_limit_ignores_forwarded_for_header(server):
    access.add_user(server.database, "ada", PASSWORD, "admin")
    for number in range(rate_limiter.MAX_ATTEMPTS_PER_ADDRESS):
        client = server.create_client(headers={"x-forwarded-for": f"192.0.2.{number}"})
        assert client.post("/login", data={"name": "ada", "password": "no"}).status_code == 401
    rejection = log_in(server, "ada", PASSWORD)
    assert (rejection.status_code, int(rejection.headers["retry-after"]) > 0) == (429, True)


def test_login_rate_limit_is_per_address_and_expires():
    now = [0.0]
    limiter, principal = (
        rate_limiter.LoginRateLimiter(lambda: now[0]),
        access.Principal("ada", "admin"),
    )
    for _ in range(rate_limiter.MAX_ATTEMPTS_PER_ADDRESS):
        limiter.run_attempt("a", lambda: None)
    with pytest.raises(HTTPException):
        limiter.run_attempt("a", lambda: principal)
    assert limiter.run_attempt("b", lambda: principal) == principal
    now[0] = rate_limiter.WINDOW_S
    assert limiter.run_attempt("a", lambda: principal) == principal


def test_foreign_origins_hosts_and_redirects_are_rejected(server):
    browser, path = server.log_in_user(), f"/api/events/{add_event(server.database)}"
    del browser.headers["origin"]
    for origin, status in {
        "": 403,
        "null": 403,
        "http://127.0.0.1:1": 403,
        server.url: 200,
    }.items():
        headers = {"origin": origin} if origin else {}
        assert browser.patch(path, json={"pinned": True}, headers=headers).status_code == status
    for host, status in {"other.example": 400, "[": 400, "localhost:1": 200, "[::1]": 200}.items():
        assert browser.get(path, headers={"host": host}).status_code == status
    for target, expected_location in {
        "//x.example": "/",
        "/\\x": "/",
        "/?kind=tamper": "/?kind=tamper",
    }.items():
        assert log_in(server, "ada", PASSWORD, next=target).headers["location"] == expected_location


def test_configured_proxy_headers_are_trusted(tmp_path):
    with start_web_server(tmp_path, proxy="127.0.0.1", url="https://Gate.example/") as server:
        access.add_user(server.database, "ada", PASSWORD, "admin")
        headers = {"origin": "https://gate.example", "x-forwarded-proto": "https"}
        response = server.create_client(headers=headers).post(
            "/login", data={"name": "ada", "password": PASSWORD}
        )
        assert "Secure" in response.headers["set-cookie"]
        assert (
            server.create_client().get("/login", headers={"host": "gate.example"}).status_code
            == 200
        )


def test_login_link_is_single_use_and_sessions_expire(server, monkeypatch):
    link, first, second = server.create_login_link(), server.create_client(), server.create_client()
    first.get(link), second.get(link)
    assert [client.get("/api/events").status_code for client in (first, second)] == [200, 401]
    monkeypatch.setitem(access.LIFETIME_S, "session", -1)
    token = access.issue_token(server.database, "session", access.Principal("ada", "admin"))
    assert (
        server.create_client(cookies={next(iter(first.cookies)): token}).get("/metrics").status_code
        == 401
    )


def test_users_and_tokens_commands(server):
    data = ("--data", server.database.directory)
    run_shiftwatch("users", "add", "Zoë", *data, input=f"{PASSWORD}\r\n")
    assert not (server.database.directory / "initial-password").exists()
    assert run_shiftwatch("users", "list", *data).stdout.split()[3:5] == ["Zoë", "admin"]
    assert "8 to 256" in run_expecting_error("users", "password", "Zoë", *data, input="")
    session = server.create_client(cookies=log_in(server, "Zoë", PASSWORD).cookies)
    token = run_shiftwatch("tokens", "add", "script", *data).stdout.strip()
    script = server.create_client(headers={"authorization": f"Bearer {token}"})
    assert [client.get("/api/events").status_code for client in (session, script)] == [200, 200]
    run_shiftwatch("tokens", "revoke", "script", *data)
    run_shiftwatch("users", "remove", "Zoë", *data)
    assert [client.get("/api/events").status_code for client in (session, script)] == [401, 401]
