import pytest

from shiftwatch.core import redaction


@pytest.fixture(autouse=True)
def _isolate_registered_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", frozenset())
