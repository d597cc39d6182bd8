"""Steps about health: what can go wrong with a GPU, what fixes it, and how the node then shows it."""

import secrets

from pytest_bdd import parsers

from adapters.k8s.api import NODE, SLICE
from adapters.k8s.codecs.health_overrides import clear_key, cordon_key
from adapters.k8s.codecs.resource_slices import decode_device
from core.model.gpu import FabricState
from gpudra.scenarios.catalog import given, then, when
from gpudra.scenarios.embedded_world import EmbeddedWorld
from gpudra.scenarios.live_world import refused
from gpudra.scenarios.world import World, host_of, in_words, reported_gpu

_GPU = r"GPU (?P<gpu>\d+)"
_FAILURES = {"fails": "error", "hangs": "hang", "is not supported": "not-supported", "is busy": "in-use"}
_REGISTRATIONS = {
    "in progress": FabricState.IN_PROGRESS,
    "failed": FabricState.FAILED,
    "complete": FabricState.REGISTERED,
}
_FAILING = parsers.re(
    rf'the call "(?P<call>[^"]+)" of {_GPU} (?P<how>{"|".join(_FAILURES)})(?: (?P<times>\d+) times?)?'
)


@when(parsers.re(rf"{_GPU} reports Xid (?P<xid>\d+)(?: in its partition at slice (?P<start>\d+))?"))
def _xid(world: World, node: str | None, gpu: str, xid: str, start: str | None) -> None:
    """Simulated GPUs only. The Xid has the effect that it would have on a real GPU."""
    machine, instance_id = host_of(world, node).machine, None
    if start is not None:
        instances = {it.placement.start: it.id for it in machine.state().named(gpu).mig_instances}
        assert int(start) in instances, (
            f"the slices at which its partitions begin are: {in_words(sorted(instances))}"
        )
        instance_id = instances[int(start)]
    machine.xid(gpu, int(xid), instance_id)


@when(parsers.re(f"{_GPU} is reset"))
def _reset(world: World, node: str | None, gpu: str) -> None:
    """Simulated GPUs only. Waits until the agent has released the GPU."""
    world.eventually(lambda: host_of(world, node).machine.reset(gpu))


@when(parsers.re(f"{_GPU} wears out"))
def _wear_out(world: World, node: str | None, gpu: str) -> None:
    """Simulated GPUs only. The GPU runs out of spare memory rows, until the step `is mended`."""
    host_of(world, node).machine.wear_out(gpu)


@when(parsers.re(f"the fabric registration of {_GPU} is (?P<state>in progress|failed|complete)"))
def _fabric(world: World, node: str | None, gpu: str, state: str) -> None:
    """Simulated GPUs only. Acts like the fabric manager of an NVSwitch board after a boot."""
    host_of(world, node).machine.set_fabric(gpu, _REGISTRATIONS[state])


@given(_FAILING)
@when(_FAILING)
def _fail(world: World, node: str | None, call: str, gpu: str, how: str, times: str | None) -> None:
    """Simulated GPUs only. Calls are named as in `gpudra fake-gpu fail`. A hang takes 15 s to notice."""
    host_of(world, node).machine.fail(gpu, call, _FAILURES[how], int(times) if times else None)


@when(parsers.re(f"{_GPU} is mended"))
def _mend(world: World, node: str | None, gpu: str) -> None:
    """Simulated GPUs only. The GPU's calls work again, and it is no longer worn out or heated."""
    host_of(world, node).machine.mend(gpu)


@when(parsers.re(rf"{_GPU} is (?P<order>cordoned|uncordoned|cleared)"))
def _override(world: World, node: str | None, gpu: str, order: str) -> None:
    """Embedded only. Acts like `gpudra cordon`, `uncordon` or `clear`."""
    host = host_of(world, node)
    device = world.eventually(lambda: reported_gpu(world, node, gpu)).name
    key = clear_key(device) if order == "cleared" else cordon_key(device)
    value = {"cordoned": "a scenario", "uncordoned": None, "cleared": secrets.token_hex(4)}[order]
    world.api.patch(NODE, host.name, "", {"metadata": {"annotations": {key: value}}})


@when(parsers.re(r"(?P<minutes>\d+) minutes? pass(?:es)?"))
def _time_passes(world: World, minutes: str) -> None:
    """Embedded only. Takes no real time."""
    _pass_time(world, 60 * int(minutes))


@when(parsers.re(r"(?P<hours>\d+) hours? pass(?:es)?"))
def _hours_pass(world: World, hours: str) -> None:
    """Embedded only. Takes no real time."""
    _pass_time(world, 3600 * int(hours))


@then(parsers.re(rf'{_GPU} is (?:in service|withdrawn with "(?P<code>[^"]+)")'))
def _in_service(world: World, node: str | None, gpu: str, code: str | None) -> None:
    """`gpudra status` shows the GPU with no problem, or with this code."""

    def check() -> None:
        problem = reported_gpu(world, node, gpu).problem
        found = f"withdrawn: {problem}" if problem else "in service"
        assert (problem and problem.code) == code, f"it is {found}"

    world.eventually(check)


@then(parsers.re(rf"{_GPU} is (?P<state>monitored|unmonitored)"))
def _monitored(world: World, node: str | None, gpu: str, state: str) -> None:
    """A GPU is monitored if the agent can receive its Xids."""

    def check() -> None:
        found = "monitored" if reported_gpu(world, node, gpu).monitored else "unmonitored"
        assert found == state, f"GPU {gpu} is {found}"

    world.eventually(check)


@then(parsers.re(r'device "(?P<name>[^"]+)" has (?:no taint|the taint "(?P<taint>[^"]+)")'))
def _tainted(world: World, node: str | None, name: str, taint: str | None) -> None:
    """A taint is written `key=value:NoSchedule`. A cluster without device taints omits the device."""

    def check() -> None:
        slices = world.api.find(SLICE, fields={"spec.nodeName": host_of(world, node).name})
        devices = (decode_device(entry) for body in slices for entry in body["spec"].get("devices") or ())
        taints = {device.name: [str(it) for it in device.taints] for device in devices}
        assert name in taints, f"the node publishes no device {name}; its devices are: {in_words(taints)}"
        found = f"the taint {in_words(taints[name])}" if taints[name] else "no taint"
        assert taints[name] == ([taint] if taint else []), f"device {name} has {found}"

    world.eventually(check)


def _pass_time(world: World, seconds: int) -> None:
    if not isinstance(world, EmbeddedWorld):
        raise refused("Time cannot be advanced on a live cluster")
    world.pass_time(seconds)
