import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.harness import DEFAULT_VERSION, Node, programs, why_unavailable
from tests.harness.agent_image import agent_image_archive
from tests.harness.fixtures import require_node


@pytest.fixture(scope="session")
def helm():
    """The test node's Helm, or on a machine that cannot run a node its own."""
    if why_unavailable() and (own := shutil.which("helm")):
        return Path(own)
    require_node()
    return programs.install(DEFAULT_VERSION) / "helm"


@pytest.fixture(scope="package")
def node():
    """For the tests that install the chart, which are all in the xdist group "chart"."""
    require_node()
    with ThreadPoolExecutor() as pool:
        image = pool.submit(agent_image_archive)
        with Node() as node:
            image.result()
            yield node
