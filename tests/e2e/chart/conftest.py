"""The chart's tests share one node."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import Node
from tests.support.cluster.agent_image import agent_image_archive
from tests.support.cluster.fixtures import require_node


@pytest.fixture(scope="package")
def node():
    """For the tests that install the chart, which are all in the xdist group "chart"."""
    require_node()
    with ThreadPoolExecutor() as pool:
        image = pool.submit(agent_image_archive)
        with Node() as node:
            image.result()
            yield node
