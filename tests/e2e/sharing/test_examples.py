"""Every manifest of examples/sharing runs at once on one real node."""

import pytest

from adapters.files.reader import read_all
from gpudra.scenarios.world import running_pod, uuids_seen
from tests.support.paths import REPOSITORY
from tests.support.sharing.examples import CONFIG, CONTAINERS, GPUS, WHO_SHARES, pattern

pytestmark = pytest.mark.cluster


@pytest.mark.long
@pytest.mark.parametrize("real", ["main"], indirect=True)
def test_the_examples_run_on_a_real_node(real):
    real.use_configs(REPOSITORY / CONFIG)
    real.add_node("node", GPUS)
    real.apply([document.data for document in read_all([REPOSITORY / "examples/sharing"])])
    for name in CONTAINERS:
        real.eventually(lambda name=name: running_pod(real, name), timeout=120)
    assert (
        pattern([uuids_seen(real, name, it) for name, its in CONTAINERS.items() for it in its]) == WHO_SHARES
    )
