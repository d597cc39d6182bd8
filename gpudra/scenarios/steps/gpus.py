"""Steps about cards: which ones a container sees, how they are set, and what befalls them."""

from pytest_bdd import given, parsers, then, when

from adapters.k8s.api import POD, ref_of
from core.cards import TimeSlice
from gpudra.scenarios.looking import cards_seen, listed, only_host, uuids_seen
from gpudra.scenarios.world import World

_WHICH = r"(?P<which>the same|different) GPUs?"
_VIEWER = r'(?:container "(?P<container>[^"]+)" of )?pod "(?P<pod>[^"]+)"'


@when("the GPU driver is unloaded")
def _unload_driver(world: World) -> None:
    only_host(world).machine.unload_driver()


@when(parsers.re(r'the GPU driver (?:is loaded|is upgraded to "(?P<version>[^"]+)")'))
def _load_driver(world: World, version: str | None) -> None:
    only_host(world).machine.load_driver(version)


@when(parsers.parse("GPU {index:d} falls off the bus"))
def _lose(world: World, index: int) -> None:
    only_host(world).machine.lose(str(index))


@given(parsers.parse('an administrator has set the time slice of GPU {index:d} to "{value}"'))
def _set_by_hand(world: World, index: int, value: str) -> None:
    only_host(world).machine.set_time_slice(str(index), TimeSlice(value))


@then(parsers.re(rf"{_VIEWER} sees (?P<count>\d+) GPUs?"), converters={"count": int})
def _sees_count(world: World, container: str | None, pod: str, count: int) -> None:
    assert len(world.eventually(lambda: uuids_seen(world, pod, container))) == count


@then(parsers.re(rf'{_VIEWER} sees "(?P<products>[^"]+)"'))
def _sees_products(world: World, container: str | None, pod: str, products: str) -> None:
    cards = world.eventually(lambda: cards_seen(world, pod, container))
    assert [card.hardware.model.product_name for card in cards] == listed(products)


@then(parsers.re(rf'the pods "(?P<pods>[^"]+)" see {_WHICH}'))
def _pods_compare(world: World, pods: str, which: str) -> None:
    _compare(world.eventually(lambda: [uuids_seen(world, pod) for pod in listed(pods)]), which)


@then(parsers.re(rf'the containers "(?P<names>[^"]+)" of pod "(?P<pod>[^"]+)" see {_WHICH}'))
def _containers_compare(world: World, names: str, pod: str, which: str) -> None:
    _compare(world.eventually(lambda: [uuids_seen(world, pod, name) for name in listed(names)]), which)


@then("the pods see, one row each:")
def _pods_see(world: World, datatable: list[list[str]]) -> None:
    expected = sorted([product] * int(count) for count, product in datatable[1:])

    def check() -> None:
        seen = [cards_seen(world, ref_of(pod).name) for pod in world.api.find(POD, world.namespace)]
        assert sorted([card.hardware.model.product_name for card in cards] for cards in seen) == expected
        _compare([[card.hardware.uuid for card in cards] for cards in seen], "different")

    world.eventually(check)


@then(parsers.parse('GPU {index:d} has the time slice "{value}"'))
def _has_time_slice(world: World, index: int, value: str) -> None:
    def check() -> None:
        assert only_host(world).machine.state().cards[index].settings.time_slice.value == value

    world.eventually(check)


def _compare(views: list[list[str]], which: str) -> None:
    assert all(views), f"one of them sees no GPU: {views}"
    if which == "the same":
        assert all(view == views[0] for view in views), views
    else:
        uuids = [uuid for view in views for uuid in view]
        assert len(uuids) == len(set(uuids)), views
