"""Steps about nodes: what they have, what happens to them, and what they offer."""

from pytest_bdd import parsers

from adapters.k8s.api import NODE, SLICE, ref_of
from adapters.k8s.memory.control_plane import parse_version
from gpudra.scenarios.catalog import given, then, when
from gpudra.scenarios.world import World, host_of, in_words, listed, require_warning, rows_of


@given(parsers.parse('a cluster of Kubernetes "{version}"'))
def _a_release(world: World, version: str) -> None:
    """Must come first. The embedded cluster gets that release's default features; a live one must run it."""
    world.use_release(parse_version(version))


@given(parsers.re(r'a node with the GPUs "(?P<spec>[^"]+)"(?P<strict> and strict tuning)?'))
def _a_node(world: World, spec: str, strict: str | None) -> None:
    """The GPUs are written as for `simulate --node`. Strict tuning is embedded only."""
    world.add_node(f"node-{len(world.hosts) + 1}", spec, bool(strict))


@given("the nodes:")
def _the_nodes(world: World, datatable: list[list[str]]) -> None:
    """Takes a table of `name` and `GPUs`."""
    for name, spec in rows_of(datatable, "name", "GPUs"):
        world.add_node(name, spec)


@when("the agent is killed")
def _kill_agent(world: World, node: str | None) -> None:
    """Embedded only. The agent gets no chance to clean up."""
    host_of(world, node).kill_agent()


@when("the agent starts")
def _start_agent(world: World, node: str | None) -> None:
    """Embedded only. Use it after a kill or a reboot."""
    host_of(world, node).start_agent()


@when("the kubelet restarts")
def _restart_kubelet(world: World, node: str | None) -> None:
    """Embedded only. Pods go on running."""
    host_of(world, node).restart_kubelet()


@when("the node reboots")
def _reboot(world: World, node: str | None) -> None:
    """Embedded only. The agent stays down until a step starts it."""
    host_of(world, node).reboot()


@when(parsers.re("the node is (?P<order>cordoned|uncordoned)"))
def _cordon(world: World, node: str | None, order: str) -> None:
    """Embedded only. Acts like `kubectl cordon` or `uncordon`."""
    world.api.patch(NODE, host_of(world, node).name, "", {"spec": {"unschedulable": order == "cordoned"}})


@when("the node's ResourceSlices are deleted")
def _delete_slices(world: World, node: str | None) -> None:
    """Simulated GPUs only."""
    for body in world.api.find(SLICE, fields={"spec.nodeName": host_of(world, node).name}):
        world.api.delete(SLICE, ref_of(body).name)


@then(parsers.re(r"the node offers (?P<count>\d+) (?:GPU|device)s?"), converters={"count": int})
def _offers(world: World, node: str | None, count: int) -> None:
    """Counts the devices in its ResourceSlices, held or free, but not those with a taint."""

    def check() -> None:
        slices = world.api.find(SLICE, fields={"spec.nodeName": host_of(world, node).name})
        assert slices, "the node publishes no ResourceSlice"
        devices = [device for body in slices for device in body["spec"].get("devices") or ()]
        names = [device["name"] for device in devices if not device.get("basic", device).get("taints")]
        assert len(names) == count, f"the node offers {len(names)}, not {count}: {in_words(names)}"

    world.eventually(check)


@then(parsers.parse('the node has a warning "{reason}"'))
def _node_warned(world: World, node: str | None, reason: str) -> None:
    """The node has a Warning event from gpudra, with this code as its reason."""
    world.eventually(lambda: require_warning(world, host_of(world, node).name, "the node", reason))


@then(parsers.re(r'the node has records (?:of no pod|only of the pods? "(?P<pods>[^"]+)")'))
def _checkpoints(world: World, node: str | None, pods: str | None) -> None:
    """Embedded only. The agent has checkpoints for the claims of exactly these pods."""

    def check() -> None:
        checkpoints = host_of(world, node).checkpoints()
        found = sorted(it.pods[0].name if it.pods else "a claim with no pod" for it in checkpoints)
        expected = sorted(listed(pods) if pods else [])
        assert found == expected, f"the node has records of {in_words(found, 'no pod')}"

    world.eventually(check)
