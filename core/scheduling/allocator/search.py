"""Depth-first search in the scheduler's order: claims, requests, alternatives, then devices.

It finds the fit that the scheduler finds, but skips what cannot change the answer: other orders of the
same devices, a device whose twin has already failed, states seen to fail before, and hopeless states.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from core.model.claim_spec import MOST_DEVICES
from core.scheduling.allocator import refusals
from core.scheduling.allocator.budget import SearchBudget
from core.scheduling.allocator.options import RequestOption, RequestOptions, SearchState
from core.scheduling.allocator.pruning import DeviceSymmetry, is_hopeless, need_of, rest_of


class RequestChoice(NamedTuple):
    option: RequestOption
    devices: tuple[int, ...]
    state: SearchState
    """The state once it is made."""


class Search:
    def __init__(
        self, slots: Sequence[RequestOptions], start: SearchState, budget: SearchBudget, plain: bool = False
    ) -> None:
        """A `plain` search takes no shortcuts, which cost more than they save where a fit is easy."""
        self._plain = plain
        self._slots = slots
        self._start = start
        self._budget = budget
        self._dead_ends: set[tuple[int, SearchState]] = set()

    def first_fit(self) -> list[RequestChoice] | None:
        """One choice for each slot. Raises OutOfSteps, and Refusal where the scheduler would.

        A second call, with more steps, skips the dead ends that the first has found.
        """
        path: list[RequestChoice] = []
        untried: list[Iterator[RequestChoice]] = []
        while len(path) < len(self._slots):
            if len(untried) == len(path):
                untried.append(self._choices(len(path), path[-1].state if path else self._start))
            if choice := next(untried[-1], None):
                path.append(choice)
            elif path:
                del untried[-1], path[-1]
            else:
                return None
        return path

    def _choices(self, depth: int, state: SearchState) -> Iterator[RequestChoice]:
        state = state.facing(self._slots[depth][0])
        if (depth, state) in self._dead_ends:
            return
        for option in self._slots[depth]:
            if state.results + option.count <= MOST_DEVICES:
                start = RequestChoice(option, (), state)
                yield from (
                    self._take_all(start) if option.subrequest.count is None else self._extend(start, depth)
                )
        self._dead_ends.add((depth, state))

    def _take_all(self, start: RequestChoice) -> Iterator[RequestChoice]:
        option, state = start.option, start.state
        devices = tuple(sorted(option.suited))
        for device in devices:
            self._budget.spend(1)
            if device not in state.unused(option) or not state.has_counters(option, device):
                return
            if rule := state.broken_rule(option, device):
                raise refusals.all_breaks_constraint(option.claim, option.subrequest, rule.constraint)
            if not state.has_capacity(option, device):
                return
            state = state.plus(option, device)
        if devices:
            yield RequestChoice(option, devices, state)

    def _extend(self, choice: RequestChoice, depth: int) -> Iterator[RequestChoice]:
        option, devices, state = choice
        if len(devices) == option.count:
            yield choice
        elif self._plain or not self._hopeless(choice, depth):
            for device in self._worth_trying(choice):
                yield from self._extend(
                    RequestChoice(option, (*devices, device), state.plus(option, device)), depth
                )

    def _worth_trying(self, choice: RequestChoice) -> Iterator[int]:
        option, devices, state = choice
        failed: list[int] = []
        met: set[Hashable] = set()
        likeness = None
        for device in sorted(state.unused(option)):
            self._budget.spend(1)
            if device in option.selector_result.faults:
                raise option.fault(device)
            if device in devices or not state.admits(option, device):
                continue
            if not _follows(device, devices):
                failed.append(device)  # In an earlier branch.
                continue
            # Most searches never turn back, and so never pay for comparing devices.
            if failed and not self._plain:
                likeness = likeness or self._symmetry.likeness(state, devices)
                met.update(map(likeness, failed))
                failed.clear()
            if not likeness or likeness(device) not in met:
                yield device
                failed.append(device)

    @cached_property
    def _symmetry(self) -> DeviceSymmetry:
        return DeviceSymmetry([option for slot in self._slots for option in slot])

    def _hopeless(self, choice: RequestChoice, depth: int) -> bool:
        """Looks only as far as the first request that may be refused: the scheduler would get there."""
        option, devices, state = choice
        wanted = option.count - len(devices)
        if option.may_refuse or (wanted == 1 and depth + 1 == len(self._slots)):
            return False
        among = frozenset(device for device in state.open_to(option) if _follows(device, devices))
        if len(among) < wanted:
            return True
        later = takewhile(lambda slot: not any(each.may_refuse for each in slot), self._slots[depth + 1 :])
        needs = [rest_of(option, wanted, among)]
        for slot in later:
            self._budget.spend(_extra_steps(slot, state))
            needs.append(need_of(slot, state))
        return is_hopeless(needs, state, option.catalog, self._budget.spend)


def _extra_steps(slot: RequestOptions, state: SearchState) -> int:
    """`hopeless` charges for one option under a few rules. More of either take longer to look at."""
    if not state.left and not any(option.rules for option in slot):
        return 0
    return sum(len(option.free) * (1 + len(option.rules) // 4) for option in slot) - len(slot[0].free)


def _follows(device: int, earlier: tuple[int, ...]) -> bool:
    return not earlier or device > earlier[-1]
