"""Parses a camera URL. Its login, path and query are secret; only its host and port are shown."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import quote, unquote

from shiftwatch.config.base import MAX_NAME_LENGTH
from shiftwatch.core.redaction import REDACTED, register_secret

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https")
MAX_LOGIN_LENGTH = 127  # FFmpeg silently truncates a longer login.
MIN_REGISTERED_PATH_LENGTH = 12
"""A shorter path, such as /video, is redacted only inside a URL, as it also occurs elsewhere."""

_HOST_AND_PORT = re.compile(r"(?P<host>[\w.-]+|\[[\w:.%]+\])(:(?P<port>[0-9]{0,5}))?(?=[/?#]|\Z)")


@dataclass(frozen=True)
class CameraUrl:
    secret_url: str = field(repr=False)
    """Includes the percent-encoded login. Pass it to FFmpeg only."""
    redacted_url: str
    location: str = field(repr=False)
    """The host, port, path and query, as typed."""

    def __str__(self) -> str:
        return self.redacted_url

    @property
    def stream_id(self) -> str:
        """Identifies the stream whatever its camera's name, scheme and login."""
        return _hash_location(self.location.rstrip("/"))

    @property
    def default_name(self) -> str:
        """The host and port, followed by a hash if the URL has a path or a query."""
        host = self.redacted_url.partition("://")[2].partition("/")[0]
        if host == self.location.rstrip("/"):
            return host[:MAX_NAME_LENGTH]
        prefix = "camera" if host == REDACTED else host
        return f"{prefix}-{self.stream_id[:6]}"[-MAX_NAME_LENGTH:]

    def matches_legacy_name(self, name: str) -> bool:
        """Returns whether `name` is the default name that version 0.1.0 gave to this stream.

        That was the text after the URL's last "@", with REDACTED in place of some values.
        """
        pattern = ".+".join(re.escape(part) for part in name.split(REDACTED, maxsplit=4))
        if len(name) == MAX_NAME_LENGTH:
            pattern += ".*"
        return bool(re.fullmatch(pattern, self.location.rpartition("@")[2].rstrip("/")))


@lru_cache(maxsize=1024)
def _hash_location(location: str) -> str:
    """Uses a password hash, because `location` may contain a password."""
    digest = hashlib.scrypt(location.encode(), salt=b"shiftwatch", n=2**11, r=8, p=1, dklen=16)
    return digest.hex()


def _is_literal_host(host: str) -> bool:
    with suppress(ValueError):
        ip_address(host.strip("[]"))
        return True
    return host == "localhost"


def _find_host_candidates(text: str) -> list[re.Match[str]]:
    """Returns each possible host in `text`, a URL without its scheme.

    Users paste passwords unencoded, both before the host and in the path, so the host may be at
    the start or after any "@".
    """
    candidates = []
    for start in (0, *(match.end() for match in re.finditer("@", text))):
        username = text[:start].partition(":")[0]
        match = _HOST_AND_PORT.match(text, start)
        if match and not re.search(r"[/?]", username) and 0 < int(match["port"] or 1) < 2**16:
            candidates.append(match)
    return candidates


def _rank_host_candidate(match: re.Match[str]) -> tuple[bool, bool, bool, int]:
    text_before_next_at = match.string[match.end() :].partition("@")[0]
    has_parameters = "=" in text_before_next_at
    return _is_literal_host(match["host"]), has_parameters, "." in match["host"], match.start()


def _register_url_secrets(url: str, path_and_query: str) -> None:
    if path_and_query.strip("/"):
        register_secret(url)
    if len(path_and_query) >= MIN_REGISTERED_PATH_LENGTH:
        register_secret(path_and_query)
        register_secret(unquote(path_and_query))
        register_secret(path_and_query.replace(" ", "%20"))


def parse_camera_url(url: str, username: str = "", password: str = "") -> CameraUrl:
    """Registers the secrets for redaction. Raises ValueError, which quotes no part of `url`.

    `username` and `password` take precedence over a login in `url`.
    """
    url = url.strip()
    scheme, separator, rest = url.partition("://")
    scheme = scheme.lower()
    if not separator or scheme not in SCHEMES:
        message = f"this is not an RTSP or HTTP URL. It must start with one of {', '.join(SCHEMES)}"
        if scheme == "file" or not (separator or "//" in url):
            message += ". A configuration goes after --config, and a video to `shiftwatch scan`"
        raise ValueError(message)
    candidates = _find_host_candidates(rest)
    if not candidates:
        raise ValueError("the URL has no valid host and port, such as 192.0.2.10:554")
    authority = max(candidates, key=_rank_host_candidate)
    location = rest[authority.start() :]
    path_and_query = rest[authority.end() :]
    if not location.isprintable():
        raise ValueError("the URL contains a character that is not printable")

    url_username, _, url_password = rest[: authority.start()].removesuffix("@").partition(":")
    for secret in (password, url_password, unquote(url_password)):
        register_secret(secret)
    _register_url_secrets(url, path_and_query)
    username = username or unquote(url_username)
    password = password or unquote(url_password)
    login = f"{quote(username, safe='')}:{quote(password, safe='')}" if username else ""
    if len(login) > MAX_LOGIN_LENGTH:
        raise ValueError(f"the encoded login is longer than {MAX_LOGIN_LENGTH} characters")
    if password and not username and "=" not in path_and_query:
        raise ValueError("the camera has a password but no username")

    # If the choice of host was a guess, the host may be part of a password.
    is_host_certain = len(candidates) == 1 or _is_literal_host(authority["host"])
    redacted_url = f"{scheme}://{authority[0] if is_host_certain else REDACTED}"
    if path_and_query.strip("/"):
        redacted_url += f"/{REDACTED}"
    login_prefix = f"{login}@" if login else ""
    secret_url = f"{scheme}://{login_prefix}{location.replace(' ', '%20')}"
    return CameraUrl(secret_url, redacted_url, location)
