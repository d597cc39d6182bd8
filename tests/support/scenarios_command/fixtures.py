"""These fixtures serve the tests of `gpudra test`."""

import signal

import pytest


@pytest.fixture(autouse=True)
def _keep_our_signal_handler():
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)
