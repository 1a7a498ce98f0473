"""Opens the listening socket and decides whether it uses TLS."""

import errno
import logging
import socket
import ssl
from ipaddress import ip_address

from shiftwatch.config.web import DEFAULT_LISTEN, WebConfig, parse_listen_address
from shiftwatch.core.errors import UserError

log = logging.getLogger(__name__)


class PortInUseError(UserError):
    pass


def open_listener(web_config: WebConfig) -> socket.socket:
    address = web_config.listen or DEFAULT_LISTEN
    if web_config.certificate:
        _check_certificate(web_config)
    try:
        host, port = parse_listen_address(address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except ValueError as error:
        raise UserError(f"--listen: {error}") from None
    except OSError as error:
        is_in_use = error.errno == errno.EADDRINUSE
        cause = "another program uses it" if is_in_use else str(error.strerror).partition(" (")[0]
        error_type = PortInUseError if is_in_use else UserError
        raise error_type(
            f"cannot listen on {address}: {cause}. Choose another address with --listen HOST:PORT"
        ) from None
    # Inherited by accepted sockets. Nagle's algorithm would delay each response by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _check_certificate(web_config: WebConfig) -> None:
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(str(web_config.certificate), web_config.key, password="")
    except OSError:
        raise UserError(
            f"cannot use the certificate {web_config.certificate}. It and its key must be "
            "readable PEM files that belong together, with no passphrase"
        ) from None


def uses_tls(listener: socket.socket, web_config: WebConfig) -> bool:
    is_exposed = not ip_address(listener.getsockname()[0]).is_loopback
    return bool(web_config.certificate) or (is_exposed and not web_config.proxy)


def get_page_url(listener: socket.socket, web_config: WebConfig) -> str:
    host, port = listener.getsockname()[:2]
    if ip_address(host).is_unspecified:
        host = socket.gethostname()
    scheme = "https" if uses_tls(listener, web_config) else "http"
    if ":" in host:
        host = f"[{host}]"
    return web_config.url or f"{scheme}://{host}:{port}"


def log_page_url(listener: socket.socket, web_config: WebConfig) -> None:
    log.info("the review page is at %s", get_page_url(listener, web_config))
