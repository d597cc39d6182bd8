"""The scheduler's search with no shortcuts: every device, in every order, until the first fit."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from core.allocation.requests import Ask, Demand
from core.devices import Device, Pool
from core.problems import BadInput, Code

from .kit import CLASSES, DRIVER, EqualsSelectors


class Pick(NamedTuple):
    demand: int
    ask: Ask
    device: Device


class Stop(Exception):
    pass


def selected(ask: Ask, device: Device) -> bool:
    chain = CLASSES[ask.device_class].selectors + ask.selectors
    return all(EqualsSelectors().matches(expression, DRIVER, device) for expression in chain)


def keeps_constraints(demand: Demand, picks: Sequence[Pick]) -> bool:
    for constraint in demand.constraints:
        name, named = constraint.attribute.removeprefix(f"{DRIVER}/"), set(constraint.requests)
        bound = [p.device for p in picks if not named or named & {p.ask.name, p.ask.name.split("/")[0]}]
        values = {repr(device.attributes.get(name)) for device in bound}
        if "None" in values or len(values) != (len(bound) if constraint.distinct else min(len(bound), 1)):
            return False
    return True


def solve(node: Pool, demands: Sequence[Demand], held: Sequence[int]) -> list[tuple[str, int]] | Code | None:
    """The devices by request and index, or the code that stops scheduling, or None if nothing fits."""
    requests = [(number, request) for number, demand in enumerate(demands) for request in demand.requests]

    def in_use(new: Pick, picks: list[Pick]) -> bool:
        users = {pick.demand for pick in picks if pick.device is new.device}
        return (
            new.demand in users
            if new.ask.admin_access
            else bool(users) or node.devices.index(new.device) in held
        )

    def fill(number: int, ask: Ask, left: list[Sequence[Device]], picks: list[Pick]) -> Iterator[list[Pick]]:
        if not left:
            yield picks
            return
        for new in (Pick(number, ask, device) for device in left[0]):
            if in_use(new, picks) or not selected(ask, new.device):
                continue
            if keeps_constraints(demands[number], [pick for pick in [*picks, new] if pick.demand == number]):
                yield from fill(number, ask, left[1:], [*picks, new])
            elif ask.count is None:
                raise Stop

    def search(depth: int, picks: list[Pick]) -> Iterator[list[Pick]]:
        if depth == len(requests):
            yield picks
            return
        number, request = requests[depth]
        for ask in request.alternatives:
            for more in fill(number, ask, candidates[ask], picks) if candidates[ask] else ():
                yield from search(depth + 1, more)

    try:
        candidates = {
            ask: [node.devices] * ask.count if ask.count else [[d] for d in node.devices if selected(ask, d)]
            for _, request in requests
            for ask in request.alternatives
        }
        fit = next(search(0, []), None)
    except BadInput:
        return Code.BAD_SELECTOR
    except Stop:
        return Code.NO_DEVICES_FIT
    return None if fit is None else [(pick.ask.name, node.devices.index(pick.device)) for pick in fit]
