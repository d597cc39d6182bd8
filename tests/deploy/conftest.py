import shutil
from pathlib import Path

import pytest

from tests.harness import DEFAULT_VERSION, programs, why_unavailable
from tests.harness.fixtures import require_node


@pytest.fixture(scope="session")
def helm():
    """The test node's Helm, or on a machine that cannot run a node its own."""
    if why_unavailable() and (own := shutil.which("helm")):
        return Path(own)
    require_node()
    return programs.install(DEFAULT_VERSION) / "helm"
