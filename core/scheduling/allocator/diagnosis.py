"""Finds the plainest true reason why a search found nothing."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from core.errors import Refusal
from core.model.claim_spec import MAX_DEVICES
from core.model.resource_slice import SHARES, DeviceId
from core.scheduling.allocator.budget import OutOfSteps, SearchBudget
from core.scheduling.allocator.candidates import Occupancy
from core.scheduling.allocator.counters import NANO, Consumable
from core.scheduling.allocator.options import (
    BoundConstraint,
    RequestOption,
    RequestOptions,
    SearchState,
    constraints_in,
)
from core.scheduling.allocator.pruning import contending_needs, minimum_need, overdrawn
from core.scheduling.allocator.reasons import (
    BrokenConstraint,
    CapacityExceeded,
    Contention,
    NothingPublished,
    Reason,
    UnsupportedDevices,
)
from core.scheduling.allocator.search import Search
from core.scheduling.allocator.shortage import DepletedDevice, RuledOut, Shortage


class Diagnosis:
    """Explains a failed search on one node.

    It reports the first of these that applies: a request that does not fit even alone, requests that compete
    for too few devices, constraints that cannot be met, and counters or capacities that run out.
    """

    def __init__(self, requests: Sequence[RequestOptions], node: Occupancy, budget: SearchBudget) -> None:
        self._requests = requests
        self._node = node
        self._ids = node.candidates.ids
        self._start = SearchState(node.left, node.shared)
        self._budget = budget

    def reasons(self) -> Sequence[Reason]:
        unusable = self._node.candidates.unusable
        if not self._ids:
            return unusable or [NothingPublished()]
        found = (
            self._shortages()
            or self._device_contention()
            or self._broken_constraints()
            or self._exceeded_capacity()
        )
        return [*self._unsupported(), *unusable, *(found or [self._contention(self._requests)])]

    def _unsupported(self) -> Sequence[Reason]:
        unsupported = self._node.candidates.unsupported
        options = [option for request in self._requests for option in request]
        missed = [
            n for n in unsupported if n not in self._node.held and any(n in it.suited for it in options)
        ]
        fields = tuple(dict.fromkeys(name for device in missed for name in unsupported[device]))
        return [UnsupportedDevices(len(missed), fields)] if missed else []

    def _shortages(self) -> Sequence[Reason]:
        return [
            self._shortage(option)
            for request in self._requests
            if all(map(_has_too_few, request))
            for option in request
        ]

    def _shortage(self, option: RequestOption) -> Shortage:
        """Account for every matching device, each under its most lasting obstacle."""
        self._budget.pause()
        selector_result, eligibility, ids = option.selector_result, option.eligibility, self._ids
        # A GPU's shareable device counts for a request that names no shares only once it has holders.
        idle_by_name_only = eligibility.by_name_only.difference(self._node.uses)
        matched = (selector_result.passed - idle_by_name_only) or selector_result.passed
        # For a request for several shares, a GPU's replicas do not count as separate devices.
        wants_several_shares = dict(option.subrequest.capacity).get(SHARES, 1) > 1
        gpus = self._node.candidates.time_sliced if wants_several_shares else {}
        matched -= {n for gpu in matched.intersection(gpus) for n in gpus[gpu] if n != gpu}
        short_of_shares = {
            n for n in matched.intersection(gpus, eligibility.unable) if self._is_only_busy(option, n)
        }
        unable = matched.intersection(eligibility.unable) - short_of_shares
        tainted = matched.intersection(eligibility.tainted) - unable
        busy = matched - option.free - unable - tainted
        held = frozenset() if option.subrequest.admin_access else busy & (self._node.held - short_of_shares)
        held |= busy.intersection(eligibility.by_name_only, self._node.uses)
        unsupported = (busy - held).intersection(self._node.candidates.unsupported)
        by_name_only = (busy - held) & eligibility.by_name_only
        lacking = busy - held - unsupported - by_name_only
        depleted = tuple(
            lack for n in sorted(lacking - short_of_shares) for lack in self._depletion(option, n)
        )
        depleted += tuple(self._lack_of_shares(option, gpu) for gpu in sorted(lacking & short_of_shares))
        return Shortage(
            claim=option.claim,
            request=option.subrequest.name,
            wanted=option.subrequest.count,
            matched=len(matched),
            ruled_out=tuple(
                RuledOut(*option.selector(position), n, actual)
                for position, n, actual in selector_result.ruled_out
            ),
            held=self._held(held) + _blocked(depleted),
            tainted=tuple((ids[device], eligibility.tainted[device]) for device in sorted(tainted)),
            unable=tuple((ids[device], *eligibility.unable[device]) for device in sorted(unable)),
            depleted=depleted,
            unsupported=tuple(ids[device] for device in sorted(unsupported)),
            by_name_only=tuple(ids[device] for device in sorted(by_name_only)),
        )

    def _is_only_busy(self, option: RequestOption, gpu: int) -> bool:
        """Return whether a time-sliced GPU is short of shares only because it has holders."""
        candidates = self._node.candidates
        shrunk = gpu in candidates.shareable or gpu in self._node.uses
        return shrunk and candidates.could_give_when_idle(gpu, option.subrequest.capacity)

    def _lack_of_shares(self, option: RequestOption, gpu: int) -> DepletedDevice:
        node, consumable = self._node, Consumable(*self._ids[gpu], False, SHARES)
        number = node.candidates.consumables.of_capacity(self._ids[gpu], SHARES)
        left = Fraction(0 if number is None else max(node.left[number], 0), NANO)
        wanted = dict(option.subrequest.capacity)[SHARES]
        return DepletedDevice(self._ids[gpu], consumable, wanted, left, node.holders_of_gpu(gpu))

    def _depletion(self, option: RequestOption, device: int) -> Iterator[DepletedDevice]:
        node = self._node
        counters = () if device in node.shared else node.candidates.counters.get(device, ())
        cost = option.eligibility.costs.get(device, ()) + counters
        lacking = [(consumable, amount) for consumable, amount in cost if node.left[consumable] < amount]
        for consumable, amount in lacking[:1]:
            amounts = Fraction(amount, NANO), Fraction(max(node.left[consumable], 0), NANO)
            takers = self._takers(consumable for consumable, _ in lacking)
            yield DepletedDevice(
                self._ids[device], node.candidates.consumables.all[consumable], *amounts, takers
            )

    def _device_contention(self) -> Sequence[Reason]:
        unconstrained = _with_only(self._requests, ())
        positions = contending_needs(
            [minimum_need(request, self._start) for request in unconstrained], self._node.candidates.shareable
        )
        return [self._contention([unconstrained[position] for position in positions])] if positions else []

    def _contention(self, requests: Sequence[RequestOptions]) -> Contention:
        needs = [minimum_need(request, self._start) for request in _with_only(requests, ())]
        missed = [
            (it, n)
            for request in requests
            for it in request
            for n in sorted(it.selector_result.passed - it.free)
        ]
        uses = self._node.uses
        depleted = (lack for option, n in missed if n not in uses for lack in self._depletion(option, n))
        return Contention(
            requests=_names(requests),
            wanted=sum(need.wanted for need in needs),
            free=len(frozenset().union(*(need.among for need in needs))),
            held=self._held({n for _, n in missed if n in uses}) + _blocked(depleted),
        )

    def _broken_constraints(self) -> Sequence[Reason]:
        """Drop every constraint without which there is still no fit, and blame those that are left."""
        blamed = constraints_in(option.constraints for request in self._requests for option in request)
        for constraint in blamed[::-1]:
            others = [other for other in blamed if other is not constraint]
            if self._surely_fails(_with_only(self._requests, others), self._start):
                blamed = others
        return [BrokenConstraint(it.claim, it.spec, known=bool(it.values)) for it in blamed]

    def _exceeded_capacity(self) -> Sequence[Reason]:
        """Blame the consumables, if there would be a fit with enough of them for every option at once."""
        candidates, left = self._node.candidates, self._node.left
        unconstrained = _with_only(self._requests, ())
        wanted: Counter[int] = Counter()
        for option in (option for request in unconstrained for option in request):
            for device in option.free:
                cost = candidates.counters.get(device, ()) + option.eligibility.costs.get(device, ())
                wanted.update(dict(cost))
        scarce = [consumable for consumable, amount in wanted.items() if amount > left[consumable]]
        plenty = self._start._replace(left=tuple(wanted[consumable] for consumable in range(len(left))))
        if not scarce or self._surely_fails(unconstrained, plenty):
            return []
        kinds = overdrawn([minimum_need(request, self._start) for request in unconstrained], left, candidates)
        proven_scarce = [it for it in scarce if candidates.consumables.kinds[it] in kinds]
        scarce = proven_scarce or scarce
        names = sorted({candidates.consumables.all[consumable].name for consumable in scarce})
        return [CapacityExceeded(_names(unconstrained), tuple(names), self._takers(scarce))]

    def _held(self, devices: Iterable[int]) -> tuple[tuple[DeviceId, str], ...]:
        return tuple([(self._ids[n], claim) for n in sorted(devices) for claim in self._node.holders(n)])

    def _takers(self, consumables: Iterable[int]) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(claim for each in consumables for claim in self._node.takers.get(each, ()))
        )

    def _surely_fails(self, requests: Sequence[RequestOptions], start: SearchState) -> bool:
        try:
            return Search(requests, start, self._budget).first_fit() is None
        except (OutOfSteps, Refusal):
            return False


def _has_too_few(option: RequestOption) -> bool:
    return option.count > min(len(option.free), MAX_DEVICES)


def _blocked(depleted: Iterable[DepletedDevice]) -> tuple[tuple[DeviceId, str], ...]:
    return tuple(dict.fromkeys((lack.device, claim) for lack in depleted for claim in lack.takers))


def _names(requests: Sequence[RequestOptions]) -> tuple[tuple[str, str], ...]:
    return tuple((request[0].claim, request[0].subrequest.name.partition("/")[0]) for request in requests)


def _with_only(
    requests: Sequence[RequestOptions], constraints: Collection[BoundConstraint]
) -> list[RequestOptions]:
    """Return the requests with all their other constraints dropped."""
    return [
        tuple(
            replace(option, constraints=tuple(it for it in option.constraints if it in constraints))
            for option in request
        )
        for request in requests
    ]
