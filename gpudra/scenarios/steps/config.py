"""Steps about config files, node labels, and the `nvidia.com/` resources in pods' limits."""

from pathlib import Path

import pytest
from pytest_bdd import parsers

from adapters.k8s.api import NODE, POD, SLICE, Json, dig, ref_of
from core.model.quantity import parse_quantity
from core.text import some_of
from gpudra.scenarios import manifests
from gpudra.scenarios.catalog import given, then, when
from gpudra.scenarios.world import (
    World,
    container_of,
    host_of,
    in_words,
    listed,
    require_told,
    require_warning,
    rows_of,
    simulated_gpu,
    uuids_seen,
)

_CONFIG = r'config(?: "(?P<name>\w[-.\w]*)")?'
_AMOUNT = r'(?P<count>\d+) "(?P<resource>[^"]+)"'


@pytest.fixture
def config_directory(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("configs")


def write_config(directory: Path, name: str | None, text: str) -> None:
    """Write a config atomically, as the kubelet updates a ConfigMap's directory."""
    (draft := directory / "..draft").write_text(text, encoding="utf-8")
    draft.replace(directory / (name or "default"))


@given(parsers.re(rf"the (?P<default>default )?{_CONFIG}:"))
def _a_config(
    world: World, config_directory: Path, default: str | None, name: str | None, docstring: str
) -> None:
    """Embedded only. The nodes that follow use this config. Without a name it is called `default`."""
    assert not world.hosts, "a config must come before the nodes that use it"
    write_config(config_directory, name, docstring)
    world.use_configs(config_directory, name if default else None)


@when(parsers.re(rf"the {_CONFIG} becomes:"))
def _edit_config(config_directory: Path, name: str | None, docstring: str) -> None:
    """Embedded only. Edits or adds a config under running agents."""
    assert any(config_directory.iterdir()), "the nodes were given no config that could change"
    write_config(config_directory, name, docstring)


@when(parsers.re(r'the node is labelled "(?P<key>[^"=]+)=(?P<value>[^"]*)"'))
def _label(world: World, node: str | None, key: str, value: str) -> None:
    """Embedded only. Acts like `kubectl label --overwrite`."""
    world.api.patch(NODE, host_of(world, node).name, "", {"metadata": {"labels": {key: value}}})


@when(parsers.parse('the node\'s label "{key}" is removed'))
def _unlabel(world: World, node: str | None, key: str) -> None:
    """Embedded only."""
    world.api.patch(NODE, host_of(world, node).name, "", {"metadata": {"labels": {key: None}}})


@when(parsers.re(rf'(?:a pod|the pods) "(?P<names>[^"]+)" asks? for {_AMOUNT}'), converters={"count": int})
def _pods_ask(world: World, names: str, count: int, resource: str) -> None:
    """Makes a pod of each comma-separated name, with that in its limits."""
    world.apply([manifests.pod_asking(name, resource, count) for name in listed(names)])


@when(
    parsers.re(rf'a pod "(?P<name>[^"]+)" asks for {_AMOUNT} in an init container'), converters={"count": int}
)
def _init_container_asks(world: World, name: str, count: int, resource: str) -> None:
    """The container is called `init`, and never ends."""
    world.apply([manifests.pod_asking(name, resource, count, in_init=True)])


@then(parsers.re(rf"the node has {_AMOUNT}"), converters={"count": int})
def _has_resource(world: World, node: str | None, count: int, resource: str) -> None:
    """The node has this much of the resource allocatable, whether held or free."""

    def check() -> None:
        found = str(dig(_node(world, node), "status", "allocatable", resource) or 0)
        assert parse_quantity(found) == count, f"the node has {found} {resource}, not {count}"

    world.eventually(check)


@then("the node offers nothing through DRA")
def _offers_nothing(world: World, node: str | None) -> None:
    """The node has no ResourceSlice, or only empty ones."""

    def check() -> None:
        slices = world.api.find(SLICE, fields={"spec.nodeName": host_of(world, node).name})
        names = [device["name"] for body in slices for device in body["spec"].get("devices") or ()]
        assert not names, f"the node offers {some_of(names)}"

    world.eventually(check)


@then(parsers.parse('the node shows the config "{text}"'))
def _shows_config(world: World, node: str | None, text: str) -> None:
    """The annotation `gpudra.dev/config` is exactly this text."""

    def check() -> None:
        found = dig(_node(world, node), "metadata", "annotations", "gpudra.dev/config")
        assert found == text, f'the node shows the config "{found}"' if found else "the node shows no config"

    world.eventually(check)


@then("the node has the labels:")
def _has_labels(world: World, node: str | None, datatable: list[list[str]]) -> None:
    """Takes a table of `label` and `value`. An empty value means that the node lacks the label."""
    expected = {key: value or None for key, value in rows_of(datatable, "label", "value")}

    def check() -> None:
        labels = _node(world, node)["metadata"]["labels"]
        wrong = [
            f"{key} is {labels.get(key, 'absent')}, not {value or 'absent'}"
            for key, value in expected.items()
            if labels.get(key) != value
        ]
        assert not wrong, f"the label {'; '.join(wrong)}"

    world.eventually(check)


@then(parsers.parse('the node is warned with "{reason}" that "{text}"'))
def _is_warned_that(world: World, node: str | None, reason: str, text: str) -> None:
    """The node has a Warning event from gpudra, with this code as its reason and this text in its message."""

    def check() -> None:
        events = require_warning(world, host_of(world, node).name, "the node", reason)
        require_told("the node", text, "\n".join(event["message"] for event in events))

    world.eventually(check)


@then(
    parsers.re(r'(?P<init>the init container of )?pod "(?P<name>[^"]+)" sees only GPU (?P<index>\d+)'),
    converters={"index": int},
)
def _sees_only(world: World, node: str | None, init: str | None, name: str, index: int) -> None:
    """Simulated GPUs only. The container sees the GPU at this index of the node, and no other."""

    def check() -> None:
        pod = world.api.get(POD, name, world.namespace)
        seen = world.gpus_seen(pod, container_of(pod, "init")) if init else uuids_seen(world, name)
        uuid = simulated_gpu(world, node, index).hardware.uuid
        assert seen == [uuid], f"pod {name} sees {in_words(seen, 'no GPU')}, and GPU {index} is {uuid}"

    world.eventually(check)


@then(parsers.parse('pod "{name}" fails admission, and is told "{text}"'))
def _fails_admission(world: World, name: str, text: str) -> None:
    """The kubelet has rejected the pod permanently, with this text in its message."""

    def check() -> None:
        status = world.api.get(POD, name, world.namespace).get("status", {})
        assert status.get("phase") == "Failed", f"pod {name} is {status.get('phase', 'Pending')}, not Failed"
        require_told(f"pod {name}", text, status.get("message", ""))

    world.eventually(check)


@then("no pod has failed")
def _none_failed(world: World) -> None:
    """No pod is in the phase Failed, which is the phase of one that the kubelet has rejected."""
    pods = world.eventually(lambda: world.api.find(POD, world.namespace))
    failed = [pod for pod in pods if dig(pod, "status", "phase") == "Failed"]
    assert not failed, "\n".join(
        f"pod {ref_of(pod).name} has failed: {world.why_waiting(pod)}" for pod in failed
    )
    if pending := sorted(ref_of(pod).name for pod in pods if dig(pod, "status", "phase") == "Pending"):
        world.notes.append(f"no pod has failed, but some are Pending: {some_of(pending)}")


def _node(world: World, node: str | None) -> Json:
    return world.api.get(NODE, host_of(world, node).name)
