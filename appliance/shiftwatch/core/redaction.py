"""Removes secrets from text before it is printed or stored."""

import logging
import re
from urllib.parse import quote, quote_plus

REDACTED = "***"
MIN_SUBSTRING_LENGTH = 6
"""A shorter secret is redacted only as a whole word, or "1" would match in every IP address."""

# One slash suffices, because pathlib collapses the two of a URL that was given as a file name.
_URL = re.compile(r"""\b(?P<scheme>[a-z]+:/+)(?P<rest>\S*[^\s'").,:;])""", re.IGNORECASE)
_secrets: frozenset[str] = frozenset()


def register_secret(secret: str) -> None:
    """Makes `redact_secrets` replace `secret`, both plain and percent-encoded."""
    global _secrets
    if secret:
        _secrets |= {secret, quote(secret, safe=""), quote_plus(secret)}


def _find_secret_span(url: re.Match[str]) -> tuple[int, int] | None:
    """Covers URLs that were never parsed, such as one that is echoed in a usage error."""
    scheme, rest = url["scheme"].lower(), url["rest"]
    if scheme.startswith("postgres"):
        pattern = r":(.+)@"
    elif "@" in rest:
        pattern = r"(.+)"
    elif scheme.startswith("http") and not re.search(r"[?=]", rest):
        return None  # A plain link, such as the review page's.
    else:
        pattern = r"[/?](.+)"
    match = re.compile(pattern).search(url.string, *url.span("rest"))
    return match.span(1) if match else None


def redact_secrets(text: str) -> str:
    """Replaces registered secrets, and the login, path and query of stream URLs."""
    # Secrets may overlap, so all are located before any is replaced.
    spans = [span for url in _URL.finditer(text) if (span := _find_secret_span(url))]
    for secret in _secrets:
        if secret in text:
            pattern = re.escape(secret)
            if len(secret) < MIN_SUBSTRING_LENGTH:
                pattern = rf"(?<![\w.]){pattern}(?![\w.])"
            spans += [match.span() for match in re.finditer(pattern, text)]
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not parts:
            parts += [text[position:start], REDACTED]
        position = max(position, end)
    return "".join(parts) + text[position:]


class RedactingFormatter(logging.Formatter):
    """Formats log records, including tracebacks, with secrets redacted."""

    def __init__(self, include_timestamp: bool = False) -> None:
        super().__init__()
        self._include_timestamp = include_timestamp

    def format(self, record: logging.LogRecord) -> str:
        line = redact_secrets(super().format(record))
        if record.levelno >= logging.WARNING:
            line = f"{record.levelname.lower()}: {line}"
        if self._include_timestamp:
            line = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S%z')} {line}"
        return line
