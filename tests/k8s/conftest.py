import time

import pytest


@pytest.fixture
def pauses(monkeypatch):
    """Records each sleep, and lets that much time pass at once."""
    slept, monotonic = [], time.monotonic
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + sum(slept))
    return slept
