"""Searches depth first in the scheduler's order: claims, requests, subrequests, then devices.

It finds the fit that the scheduler finds, but skips what cannot change the answer: other orders of the same
devices, a device that is interchangeable with one that has failed, states seen to fail before, and hopeless
states.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from core.model.claim_spec import MAX_DEVICES
from core.scheduling.allocator import refusals
from core.scheduling.allocator.budget import SearchBudget
from core.scheduling.allocator.options import RequestOption, RequestOptions, SearchState
from core.scheduling.allocator.pruning import DeviceSymmetry, is_hopeless, minimum_need, remaining_need


class RequestChoice(NamedTuple):
    """The option and the devices that are chosen for one request."""

    option: RequestOption
    devices: tuple[int, ...]
    state: SearchState
    """This is the state once the choice is made."""


class Search:
    """Looks for the first fit of a pod's requests on one node.

    A `plain` search takes no shortcuts, which cost more than they save where a fit is easy.
    """

    def __init__(
        self,
        requests: Sequence[RequestOptions],
        start: SearchState,
        budget: SearchBudget,
        plain: bool = False,
    ) -> None:
        self._plain = plain
        self._requests = requests
        self._start = start
        self._budget = budget
        self._dead_ends: set[tuple[int, SearchState]] = set()

    def first_fit(self) -> list[RequestChoice] | None:
        """Return one choice for each request, or None if there is no fit.

        Raises OutOfSteps, and Refusal where the scheduler would. A second call, with more steps, skips the
        dead ends that the first has found.
        """
        path: list[RequestChoice] = []
        untried: list[Iterator[RequestChoice]] = []
        while len(path) < len(self._requests):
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
        state = state.for_claim_of(self._requests[depth][0])
        if (depth, state) in self._dead_ends:
            return
        for option in self._requests[depth]:
            if state.results + option.count <= MAX_DEVICES:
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
            if constraint := state.broken_constraint(option, device):
                raise refusals.all_breaks_constraint(option.claim, option.subrequest, constraint.spec)
            if not state.has_capacity(option, device):
                return
            state = state.with_device(option, device)
        if devices:
            yield RequestChoice(option, devices, state)

    def _extend(self, choice: RequestChoice, depth: int) -> Iterator[RequestChoice]:
        option, devices, state = choice
        if len(devices) == option.count:
            yield choice
        elif self._plain or not self._hopeless(choice, depth):
            for device in self._worth_trying(choice):
                yield from self._extend(
                    RequestChoice(option, (*devices, device), state.with_device(option, device)), depth
                )

    def _worth_trying(self, choice: RequestChoice) -> Iterator[int]:
        option, devices, state = choice
        failed: list[int] = []
        failed_keys: set[Hashable] = set()
        key_of = None
        for device in sorted(state.unused(option)):
            self._budget.spend(1)
            if device in option.selector_result.faults:
                raise option.fault(device)
            if device in devices or not state.admits(option, device):
                continue
            if not _follows(device, devices):
                failed.append(device)  # An earlier branch has tried it.
                continue
            # Most searches never backtrack, and so never pay for comparing devices.
            if failed and not self._plain:
                key_of = key_of or self._symmetry.symmetry_key(state, devices)
                failed_keys.update(map(key_of, failed))
                failed.clear()
            if not key_of or key_of(device) not in failed_keys:
                yield device
                failed.append(device)

    @cached_property
    def _symmetry(self) -> DeviceSymmetry:
        return DeviceSymmetry([option for request in self._requests for option in request])

    def _hopeless(self, choice: RequestChoice, depth: int) -> bool:
        """Look ahead for a dead end.

        It stops at the first request that may be refused, because the scheduler would reach that refusal.
        """
        option, devices, state = choice
        wanted = option.count - len(devices)
        if option.may_refuse or (wanted == 1 and depth + 1 == len(self._requests)):
            return False
        among = frozenset(device for device in state.available_to(option) if _follows(device, devices))
        if len(among) < wanted:
            return True
        later = takewhile(
            lambda request: not any(each.may_refuse for each in request), self._requests[depth + 1 :]
        )
        needs = [remaining_need(option, wanted, among)]
        for request in later:
            self._budget.spend(_extra_steps(request, state))
            needs.append(minimum_need(request, state))
        return is_hopeless(needs, state, option.candidates, self._budget.spend)


def _extra_steps(request: RequestOptions, state: SearchState) -> int:
    """Return the steps to add to those of `is_hopeless`, which charges for one option and few constraints."""
    if not state.left and not any(option.constraints for option in request):
        return 0
    return sum(len(option.free) * (1 + len(option.constraints) // 4) for option in request) - len(
        request[0].free
    )


def _follows(device: int, earlier: tuple[int, ...]) -> bool:
    """Return whether the device keeps the choice in ascending order, so that each set is tried once."""
    return not earlier or device > earlier[-1]
