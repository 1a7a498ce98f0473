"""Prints each healthy component of the running service. Exits with 1 unless the daemon is healthy.

switch.sh compares these lines between releases, so their wording must not change.
"""

import json
import os
import ssl
import sys
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path

from shiftwatch.config.loading import load_config
from shiftwatch.config.web import DEFAULT_LISTEN, parse_listen_address
from shiftwatch.core.errors import UserError
from shiftwatch.ipc.control import DaemonNotRunningError, send_command

DATA_DIRECTORY = Path(os.environ.get("SHIFTWATCH_DATA", "/var/lib/shiftwatch"))
CONFIG_PATH = Path(os.environ.get("SHIFTWATCH_CONFIG", "/etc/shiftwatch/config.yaml"))


def is_review_page_healthy() -> bool:
    listen_address = load_config(CONFIG_PATH).web.listen or DEFAULT_LISTEN
    host, port = parse_listen_address(listen_address)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    unverified_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unverified_context.check_hostname, unverified_context.verify_mode = False, ssl.CERT_NONE
    https = HTTPSConnection(host, port, timeout=10, context=unverified_context)
    http = HTTPConnection(host, port, timeout=10)
    # The more likely protocol comes first, because the server logs a request in the wrong one.
    for connection in (http, https) if listen_address == DEFAULT_LISTEN else (https, http):
        with suppress(OSError, HTTPException):
            connection.request("GET", "/healthz")
            return connection.getresponse().status == 200
    return False


def main() -> None:
    try:
        status = send_command(DATA_DIRECTORY, "status")
    except DaemonNotRunningError, UserError:
        sys.exit(1)
    if not status["healthy"]:
        sys.exit(1)
    print("the daemon")
    for camera in status["cameras"]:
        if camera["frames_analysed"] and camera["state"] not in ("connecting", "offline"):
            print("the camera", json.dumps(camera["name"], ensure_ascii=False))
    with suppress(UserError):
        if is_review_page_healthy():
            print("the review page")


if __name__ == "__main__":
    main()
