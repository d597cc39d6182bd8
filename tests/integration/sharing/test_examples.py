"""Every manifest of examples/sharing, at once on one node, as docs/guides/sharing.md runs them."""

from tests.support.paths import REPOSITORY
from tests.support.sharing.examples import ARGS, CONTAINERS, WHO_SHARES, pattern


def test_the_examples_run_in_a_simulation(gpudra):
    result = gpudra(*(REPOSITORY / arg if arg.startswith("examples/") else arg for arg in ARGS), "-o", "json")
    assert (result.status, result.json["events"]) == (0, [])
    pods = {f"{pod['namespace']}/{pod['name']}".removeprefix("default/"): pod for pod in result.json["pods"]}
    assert pods.keys() == CONTAINERS.keys()
    assert pattern([it["gpus"] for name in CONTAINERS for it in pods[name]["containers"]]) == WHO_SHARES
