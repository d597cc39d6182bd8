"""Every manifest of examples/sharing, at once on one node, as docs/guides/sharing.md runs them."""

import re
import shlex

import pytest

from adapters.files.reader import read_all
from gpudra.scenarios.looking import running_pod, uuids_seen
from tests.paths import REPOSITORY

COMMAND = re.search(
    r"(?m)^gpudra (simulate (?:.*\\\n)*.*)", (REPOSITORY / "docs/guides/sharing.md").read_text()
)[1]
ARGS = shlex.split(COMMAND.replace("\\\n", ""))
CARDS, CONFIG = (ARGS[ARGS.index(flag) + 1] for flag in ("--node", "--config"))
CONTAINERS = {
    "notebook-1": ["main"],
    "notebook-2": ["main"],
    "server-1": ["main"],
    "server-2": ["main"],
    "pipeline": ["decoder", "detector"],
    "search/model": ["main"],
    "speech/model": ["main"],
    "tuner": ["main"],
    "ensemble": ["small-1", "small-2", "medium", "large"],
}
# Containers with the same letter have the same device.
WHO_SHARES = "aabbccddefghi"


def pattern(views):
    assert all(len(uuids) == 1 for uuids in views), views
    distinct = list(dict.fromkeys(map(tuple, views)))
    return "".join(chr(ord("a") + distinct.index(tuple(uuids))) for uuids in views)


def test_the_examples_run_in_a_simulation(gpudra):
    result = gpudra(*(REPOSITORY / arg if arg.startswith("examples/") else arg for arg in ARGS), "-o", "json")
    assert (result.status, result.json["events"]) == (0, [])
    pods = {f"{pod['namespace']}/{pod['name']}".removeprefix("default/"): pod for pod in result.json["pods"]}
    assert pods.keys() == CONTAINERS.keys()
    assert pattern([it["gpus"] for name in CONTAINERS for it in pods[name]["containers"]]) == WHO_SHARES


@pytest.mark.long
@pytest.mark.cluster
@pytest.mark.parametrize("real", ["main"], indirect=True)
def test_the_examples_run_on_a_real_node(real):
    real.use_configs(REPOSITORY / CONFIG)
    real.add_node("node", CARDS)
    real.apply([document.data for document in read_all([REPOSITORY / "examples/sharing"])])
    for name in CONTAINERS:
        real.eventually(lambda name=name: running_pod(real, name), timeout=120)
    assert (
        pattern([uuids_seen(real, name, it) for name, its in CONTAINERS.items() for it in its]) == WHO_SHARES
    )
