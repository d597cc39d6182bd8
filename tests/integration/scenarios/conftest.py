import pytest

from gpudra.scenarios.embedded_world import EmbeddedWorld


@pytest.fixture(autouse=True)
def world():
    return EmbeddedWorld()
