"""Steps about GPUs: which ones a container sees, how they are set, and what happens to them."""

from itertools import combinations

from pytest_bdd import parsers

from adapters.k8s.api import POD, TAINT_RULE, ref_of
from core.errors import BadInput, Code
from core.model.gpu import TimeSlice
from core.model.resource_slice import Taint
from gpudra.scenarios import manifests
from gpudra.scenarios.catalog import given, then, when
from gpudra.scenarios.world import (
    World,
    host_of,
    in_words,
    listed,
    products_seen,
    rows_of,
    simulated_gpu,
    uuids_seen,
)

_WHICH = r"(?P<which>the same|different) GPUs?"
_VIEWER = r'(?:container "(?P<container>[^"]+)" of )?pod "(?P<pod>[^"]+)"'


@when("the GPU driver is unloaded")
def _unload_driver(world: World, node: str | None) -> None:
    """Simulated GPUs only. The driver stays unloaded until a step loads it."""
    host_of(world, node).machine.unload_driver()


@when(parsers.re(r'the GPU driver (?:is loaded|is upgraded to "(?P<version>[^"]+)")'))
def _load_driver(world: World, node: str | None, version: str | None) -> None:
    """Simulated GPUs only. A reload clears the GPUs' settings."""
    host_of(world, node).machine.load_driver(version)


@when(parsers.parse("GPU {index:d} falls off the bus"))
def _lose(world: World, node: str | None, index: int) -> None:
    """Simulated GPUs only. The GPU stays lost until a reboot or a driver reload."""
    host_of(world, node).machine.lose(str(index))


@given(parsers.parse('an administrator has set the time slice of GPU {index:d} to "{value}"'))
def _set_by_hand(world: World, node: str | None, index: int, value: str) -> None:
    """Embedded only. Acts like `nvidia-smi`, without the agent's knowledge."""
    if value not in (known := [it.value for it in TimeSlice]):
        raise BadInput(Code.BAD_SCENARIO, f"There is no time slice {value}", f"Use one of {in_words(known)}")
    host_of(world, node).machine.set_time_slice(str(index), TimeSlice(value))


@when(
    parsers.re(
        r'a DeviceTaintRule "(?P<name>[^"]+)" taints "(?P<device>[^"]+)" '
        r'with "(?P<key>[^"=:]+)(?:=(?P<value>[^":]*))?:(?P<effect>\w+)"'
    )
)
def _taint(
    world: World, node: str | None, name: str, device: str, key: str, value: str | None, effect: str
) -> None:
    """Embedded only. The device is named as in the node's ResourceSlice, such as `gpu-0`."""
    taint = Taint(key, value or "", effect)
    world.apply([manifests.taint_rule(name, taint, pool=host_of(world, node).name, device=device)])


@when(parsers.parse('DeviceTaintRule "{name}" is deleted'))
def _untaint(world: World, name: str) -> None:
    """Embedded only."""
    world.delete(TAINT_RULE, name)


@then(parsers.re(rf"{_VIEWER} sees (?P<count>\d+) GPUs?"), converters={"count": int})
def _sees_count(world: World, container: str | None, pod: str, count: int) -> None:
    """Counts what `nvidia-smi -L` lists in the named container, or else in the first."""
    seen = world.eventually(lambda: uuids_seen(world, pod, container))
    assert len(seen) == count, f"it sees {len(seen)}: {in_words(seen, 'no GPU')}"


@then(parsers.re(rf'{_VIEWER} sees "(?P<products>[^"]+)"'))
def _sees_products(world: World, container: str | None, pod: str, products: str) -> None:
    """The container sees exactly these product names, comma-separated and in order."""

    def check() -> None:
        seen = products_seen(world, pod, container)
        viewer = f"container {container} of pod {pod}" if container else f"pod {pod}"
        assert seen == listed(products), f"{viewer} sees {in_words(seen, 'no GPU')}, not {products}"

    world.eventually(check)


@then(parsers.re(rf'the pods "(?P<pods>[^"]+)" see {_WHICH}'))
def _pods_compare(world: World, pods: str, which: str) -> None:
    """Names are comma-separated. Each must see at least one GPU."""
    _compare(world.eventually(lambda: [(f"pod {it}", uuids_seen(world, it)) for it in listed(pods)]), which)


@then(parsers.re(rf'the containers "(?P<names>[^"]+)" of pod "(?P<pod>[^"]+)" see {_WHICH}'))
def _containers_compare(world: World, names: str, pod: str, which: str) -> None:
    """Names are comma-separated. Each container must see at least one GPU."""
    views = world.eventually(
        lambda: [(f"container {it}", uuids_seen(world, pod, it)) for it in listed(names)]
    )
    _compare(views, which)


@then("the pods see, one row each:")
def _pods_see(world: World, datatable: list[list[str]]) -> None:
    """Takes a table of `count` and `product`, with a row for every pod. No two pods share a GPU."""
    expected = sorted([product] * _count(count) for count, product in rows_of(datatable, "count", "product"))

    def check() -> None:
        pods = [ref_of(pod).name for pod in world.api.find(POD, world.namespace)]
        seen = {pod: products_seen(world, pod) for pod in pods}
        told = "; ".join(f"pod {pod} sees {in_words(products, 'no GPU')}" for pod, products in seen.items())
        assert sorted(seen.values()) == expected, told or "there is no pod"
        _compare([(f"pod {pod}", uuids_seen(world, pod)) for pod in pods], "different")

    world.eventually(check)


@then(parsers.parse('GPU {index:d} has the time slice "{value}"'))
def _has_time_slice(world: World, node: str | None, index: int, value: str) -> None:
    """Simulated GPUs only. Reads the GPU itself. The value is `Default`, `Short`, `Medium` or `Long`."""

    def check() -> None:
        found = simulated_gpu(world, node, index).settings.time_slice.value
        assert found == value, f"GPU {index} has the time slice {found}, not {value}"

    world.eventually(check)


def _compare(views: list[tuple[str, list[str]]], which: str) -> None:
    """Compare the UUIDs that each viewer sees."""
    for viewer, seen in views:
        assert seen, f"{viewer} sees no GPU"
    for (one, seen), (other, others) in combinations(views, 2):
        if which == "the same":
            assert seen == others, f"{one} sees {in_words(seen)}, but {other} sees {in_words(others)}"
        else:
            shared = [uuid for uuid in seen if uuid in others]
            assert not shared, f"{one} and {other} both see {in_words(shared)}"


def _count(cell: str) -> int:
    if not (cell.isdecimal() and len(cell) < 5):
        raise BadInput(Code.BAD_SCENARIO, f'"{cell}" is not a count of GPUs', "Write a number, such as 2")
    return int(cell)
