"""A pytest plugin with every built-in step. It needs a `world` fixture."""

import pytest

from gpudra.scenarios import catalog


def pytest_configure(config: pytest.Config) -> None:
    # With `pytest_plugins`, pytest would rewrite the steps' assertions, and add Python to their messages.
    for module in catalog.topics():
        config.pluginmanager.register(module)
