"""Steps about config files, node labels, and the `nvidia.com/` resources in pods' limits."""

from pathlib import Path

import pytest
from pytest_bdd import parsers

from adapters.k8s.api import NODE, POD, SLICE, Json, dig, ref_of
from gpudra.scenarios import manifests
from gpudra.scenarios.catalog import given, then, when
from gpudra.scenarios.world import World, listed, only_host, uuids_seen, warnings_on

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
def _label(world: World, key: str, value: str) -> None:
    """Embedded only. Acts like `kubectl label --overwrite`."""
    world.api.patch(NODE, only_host(world).name, "", {"metadata": {"labels": {key: value}}})


@when(parsers.parse('the node\'s label "{key}" is removed'))
def _unlabel(world: World, key: str) -> None:
    """Embedded only."""
    world.api.patch(NODE, only_host(world).name, "", {"metadata": {"labels": {key: None}}})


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
def _has_resource(world: World, count: int, resource: str) -> None:
    """The node has this much of the resource allocatable, whether held or free."""

    def check() -> None:
        assert int(dig(_node(world), "status", "allocatable", resource) or 0) == count

    world.eventually(check)


@then("the node offers nothing through DRA")
def _offers_nothing(world: World) -> None:
    """The node has no ResourceSlice, or only empty ones."""

    def check() -> None:
        slices = world.api.find(SLICE, fields={"spec.nodeName": only_host(world).name})
        assert not [device["name"] for body in slices for device in body["spec"].get("devices") or ()]

    world.eventually(check)


@then(parsers.parse('the node shows the config "{text}"'))
def _shows_config(world: World, text: str) -> None:
    """The annotation `gpudra.dev/config` is exactly this text."""

    def check() -> None:
        assert dig(_node(world), "metadata", "annotations", "gpudra.dev/config") == text

    world.eventually(check)


@then("the node has the labels:")
def _has_labels(world: World, datatable: list[list[str]]) -> None:
    """Takes a table of `label` and `value`. An empty value means that the node lacks the label."""
    expected = {key: value or None for key, value in datatable[1:]}

    def check() -> None:
        labels = _node(world)["metadata"]["labels"]
        assert {key: labels.get(key) for key in expected} == expected

    world.eventually(check)


@then(parsers.parse('the node is warned with "{reason}" that "{text}"'))
def _is_warned_that(world: World, reason: str, text: str) -> None:
    """The node has a Warning event from gpudra, with this code as its reason and this text in its message."""

    def check() -> None:
        events = warnings_on(world, only_host(world).name)
        assert text in "\n".join(event["message"] for event in events if event["reason"] == reason)

    world.eventually(check)


@then(
    parsers.re(r'(?P<init>the init container of )?pod "(?P<name>[^"]+)" sees only GPU (?P<index>\d+)'),
    converters={"index": int},
)
def _sees_only(world: World, init: str | None, name: str, index: int) -> None:
    """Simulated GPUs only. The container sees the GPU at this index of the node, and no other."""

    def check() -> None:
        pod = world.api.get(POD, name, world.namespace)
        seen = world.gpus_seen(pod, "init") if init else uuids_seen(world, name)
        assert seen == [only_host(world).machine.state().gpus[index].hardware.uuid]

    world.eventually(check)


@then(parsers.parse('pod "{name}" fails admission, and is told "{text}"'))
def _fails_admission(world: World, name: str, text: str) -> None:
    """The kubelet has rejected the pod permanently, with this text in its message."""

    def check() -> None:
        status = world.api.get(POD, name, world.namespace).get("status", {})
        assert status.get("phase") == "Failed"
        assert text in status["message"]

    world.eventually(check)


@then("no pod has failed")
def _none_failed(world: World) -> None:
    """No pod is in the phase Failed, which is the phase of one that the kubelet has rejected."""
    pods = world.eventually(lambda: world.api.find(POD, world.namespace))
    assert not {ref_of(pod).name: pod["status"] for pod in pods if dig(pod, "status", "phase") == "Failed"}


def _node(world: World) -> Json:
    return world.api.get(NODE, only_host(world).name)
