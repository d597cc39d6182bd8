import signal

import pytest

from tests.cli.conftest import gpudra

__all__ = ["gpudra"]


@pytest.fixture(autouse=True)
def _keep_our_signal_handler():
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)
