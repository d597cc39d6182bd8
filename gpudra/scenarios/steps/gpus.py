"""Steps about GPUs: which ones a container sees, how they are set, and what happens to them."""

from pytest_bdd import parsers

from adapters.k8s.api import POD, TAINT_RULE, ref_of
from core.model.gpu import TimeSlice
from core.model.resource_slice import Taint
from gpudra.scenarios import manifests
from gpudra.scenarios.catalog import given, then, when
from gpudra.scenarios.world import World, listed, only_host, products_seen, uuids_seen

_WHICH = r"(?P<which>the same|different) GPUs?"
_VIEWER = r'(?:container "(?P<container>[^"]+)" of )?pod "(?P<pod>[^"]+)"'


@when("the GPU driver is unloaded")
def _unload_driver(world: World) -> None:
    """Simulated GPUs only. The driver stays unloaded until a step loads it."""
    only_host(world).machine.unload_driver()


@when(parsers.re(r'the GPU driver (?:is loaded|is upgraded to "(?P<version>[^"]+)")'))
def _load_driver(world: World, version: str | None) -> None:
    """Simulated GPUs only. A reload clears the GPUs' settings."""
    only_host(world).machine.load_driver(version)


@when(parsers.parse("GPU {index:d} falls off the bus"))
def _lose(world: World, index: int) -> None:
    """Simulated GPUs only. The GPU stays lost until a reboot or a driver reload."""
    only_host(world).machine.lose(str(index))


@given(parsers.parse('an administrator has set the time slice of GPU {index:d} to "{value}"'))
def _set_by_hand(world: World, index: int, value: str) -> None:
    """Embedded only. Acts like `nvidia-smi`, without the agent's knowledge."""
    only_host(world).machine.set_time_slice(str(index), TimeSlice(value))


@when(
    parsers.re(
        r'a DeviceTaintRule "(?P<name>[^"]+)" taints "(?P<device>[^"]+)" '
        r'with "(?P<key>[^"=:]+)(?:=(?P<value>[^":]*))?:(?P<effect>\w+)"'
    )
)
def _taint(world: World, name: str, device: str, key: str, value: str | None, effect: str) -> None:
    """Embedded only. The device is named as in the node's ResourceSlice, such as `gpu-0`."""
    taint = Taint(key, value or "", effect)
    world.apply([manifests.taint_rule(name, taint, pool=only_host(world).name, device=device)])


@when(parsers.parse('DeviceTaintRule "{name}" is deleted'))
def _untaint(world: World, name: str) -> None:
    """Embedded only."""
    world.delete(TAINT_RULE, name)


@then(parsers.re(rf"{_VIEWER} sees (?P<count>\d+) GPUs?"), converters={"count": int})
def _sees_count(world: World, container: str | None, pod: str, count: int) -> None:
    """Counts what `nvidia-smi -L` lists in the named container, or else in the first."""
    seen = world.eventually(lambda: uuids_seen(world, pod, container))
    assert len(seen) == count, f"it sees {len(seen)}: {', '.join(seen)}"


@then(parsers.re(rf'{_VIEWER} sees "(?P<products>[^"]+)"'))
def _sees_products(world: World, container: str | None, pod: str, products: str) -> None:
    """The container sees exactly these product names, comma-separated and in order."""

    def check() -> None:
        assert products_seen(world, pod, container) == listed(products)

    world.eventually(check)


@then(parsers.re(rf'the pods "(?P<pods>[^"]+)" see {_WHICH}'))
def _pods_compare(world: World, pods: str, which: str) -> None:
    """Names are comma-separated. Each must see at least one GPU."""
    _compare(world.eventually(lambda: [uuids_seen(world, pod) for pod in listed(pods)]), which)


@then(parsers.re(rf'the containers "(?P<names>[^"]+)" of pod "(?P<pod>[^"]+)" see {_WHICH}'))
def _containers_compare(world: World, names: str, pod: str, which: str) -> None:
    """Names are comma-separated. Each container must see at least one GPU."""
    _compare(world.eventually(lambda: [uuids_seen(world, pod, name) for name in listed(names)]), which)


@then("the pods see, one row each:")
def _pods_see(world: World, datatable: list[list[str]]) -> None:
    """Takes a table of `count` and `product`, with a row for every pod. No two pods share a GPU."""
    expected = sorted([product] * int(count) for count, product in datatable[1:])

    def check() -> None:
        pods = [ref_of(pod).name for pod in world.api.find(POD, world.namespace)]
        assert sorted(products_seen(world, pod) for pod in pods) == expected
        _compare([uuids_seen(world, pod) for pod in pods], "different")

    world.eventually(check)


@then(parsers.parse('GPU {index:d} has the time slice "{value}"'))
def _has_time_slice(world: World, index: int, value: str) -> None:
    """Simulated GPUs only. Reads the GPU itself. The value is `Default`, `Short`, `Medium` or `Long`."""

    def check() -> None:
        assert only_host(world).machine.state().gpus[index].settings.time_slice.value == value

    world.eventually(check)


def _compare(views: list[list[str]], which: str) -> None:
    assert all(views), f"one of them sees no GPU: {views}"
    if which == "the same":
        assert all(view == views[0] for view in views), views
    else:
        uuids = [uuid for view in views for uuid in view]
        assert len(uuids) == len(set(uuids)), views
