"""Finds the plainest true reason why a search found nothing."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from core.errors import Refusal
from core.model.claim_spec import MOST_DEVICES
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
from core.scheduling.allocator.pruning import crowd, need_of, overdrawn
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
    def __init__(self, slots: Sequence[RequestOptions], node: Occupancy, budget: SearchBudget) -> None:
        self._slots = slots
        self._node = node
        self._ids = node.catalog.ids
        self._start = SearchState(node.left, node.shared)
        self._budget = budget

    def reasons(self) -> Sequence[Reason]:
        unusable = self._node.catalog.unusable
        if not self._ids:
            return unusable or [NothingPublished()]
        found = self._shortages() or self._crowding() or self._broken_constraints() or self._overdraft()
        return [*self._unsupported(), *unusable, *(found or [self._contention(self._slots)])]

    def _unsupported(self) -> Sequence[Reason]:
        unsupported = self._node.catalog.unsupported
        options = [option for slot in self._slots for option in slot]
        missed = [
            n for n in unsupported if n not in self._node.held and any(n in it.suited for it in options)
        ]
        fields = tuple(dict.fromkeys(name for device in missed for name in unsupported[device]))
        return [UnsupportedDevices(len(missed), fields)] if missed else []

    def _shortages(self) -> Sequence[Reason]:
        return [self._shortage(option) for slot in self._slots if all(map(_short, slot)) for option in slot]

    def _shortage(self, option: RequestOption) -> Shortage:
        """Gives each device one obstacle, the most lasting."""
        self._budget.pause()
        selector_result, terms, ids = option.selector_result, option.terms, self._ids
        # A GPU's device for several shares is nothing to a request that names none, until it has holders.
        matched = (
            selector_result.passed - terms.by_name_only.difference(self._node.uses) or selector_result.passed
        )
        # To a request for several shares, a GPU's replicas are no devices of their own.
        gpus = self._node.catalog.time_sliced if dict(option.subrequest.capacity).get(SHARES, 1) > 1 else {}
        matched -= {n for gpu in matched.intersection(gpus) for n in gpus[gpu] if n != gpu}
        crowded = {n for n in matched.intersection(gpus, terms.unable) if self._is_only_busy(option, n)}
        unable = matched.intersection(terms.unable) - crowded
        tainted = matched.intersection(terms.tainted) - unable
        busy = matched - option.free - unable - tainted
        held = busy & self._node.held - crowded if not option.subrequest.admin_access else frozenset()
        held |= busy.intersection(terms.by_name_only, self._node.uses)
        unsupported = (busy - held).intersection(self._node.catalog.unsupported)
        by_name_only = (busy - held) & terms.by_name_only
        lacking = busy - held - unsupported - by_name_only
        depleted = tuple(lack for n in sorted(lacking - crowded) for lack in self._depletion(option, n))
        depleted += tuple(self._lack_of_shares(option, gpu) for gpu in sorted(lacking & crowded))
        return Shortage(
            option.claim,
            option.subrequest.name,
            option.subrequest.count,
            len(matched),
            tuple(
                RuledOut(*option.selector(place), n, actual) for place, n, actual in selector_result.ruled_out
            ),
            self._held(held) + _blocked(depleted),
            tuple((ids[device], terms.tainted[device]) for device in sorted(tainted)),
            tuple((ids[device], *terms.unable[device]) for device in sorted(unable)),
            depleted,
            tuple(ids[device] for device in sorted(unsupported)),
            tuple(ids[device] for device in sorted(by_name_only)),
        )

    def _is_only_busy(self, option: RequestOption, gpu: int) -> bool:
        catalog = self._node.catalog
        shrunk = gpu in catalog.shareable or gpu in self._node.uses
        return shrunk and catalog.could_give_when_idle(gpu, option.subrequest.capacity)

    def _lack_of_shares(self, option: RequestOption, gpu: int) -> DepletedDevice:
        node, consumable = self._node, Consumable(*self._ids[gpu], False, SHARES)
        number = node.catalog.consumables.of_capacity(self._ids[gpu], SHARES)
        left = Fraction(0 if number is None else max(node.left[number], 0), NANO)
        wanted = dict(option.subrequest.capacity)[SHARES]
        return DepletedDevice(self._ids[gpu], consumable, wanted, left, node.holders_of_gpu(gpu))

    def _depletion(self, option: RequestOption, device: int) -> Iterator[DepletedDevice]:
        node = self._node
        counters = () if device in node.shared else node.catalog.counters.get(device, ())
        lacking = [(s, n) for s, n in option.terms.costs.get(device, ()) + counters if node.left[s] < n]
        for consumable, amount in lacking[:1]:
            amounts = Fraction(amount, NANO), Fraction(max(node.left[consumable], 0), NANO)
            takers = self._takers(consumable for consumable, _ in lacking)
            yield DepletedDevice(
                self._ids[device], node.catalog.consumables.all[consumable], *amounts, takers
            )

    def _crowding(self) -> Sequence[Reason]:
        loose = _keeping(self._slots, ())
        places = crowd([need_of(slot, self._start) for slot in loose], self._node.catalog.shareable)
        return [self._contention([loose[place] for place in places])] if places else []

    def _contention(self, slots: Sequence[RequestOptions]) -> Contention:
        needs = [need_of(slot, self._start) for slot in _keeping(slots, ())]
        missed = [
            (it, n) for slot in slots for it in slot for n in sorted(it.selector_result.passed - it.free)
        ]
        uses = self._node.uses
        depleted = (lack for option, n in missed if n not in uses for lack in self._depletion(option, n))
        return Contention(
            requests=_names(slots),
            wanted=sum(need.wanted for need in needs),
            free=len(frozenset().union(*(need.among for need in needs))),
            held=self._held({n for _, n in missed if n in uses}) + _blocked(depleted),
        )

    def _broken_constraints(self) -> Sequence[Reason]:
        """Drops every constraint without which there is still no fit. Those left are to blame."""
        blamed = constraints_in(option.rules for slot in self._slots for option in slot)
        for rule in blamed[::-1]:
            others = [other for other in blamed if other is not rule]
            if self._surely_fails(_keeping(self._slots, others), self._start):
                blamed = others
        return [BrokenConstraint(rule.claim, rule.constraint, known=bool(rule.values)) for rule in blamed]

    def _overdraft(self) -> Sequence[Reason]:
        """Supplies are to blame if there would be a fit with enough of them for every option at once."""
        catalog, left, loose = self._node.catalog, self._node.left, _keeping(self._slots, ())
        wanted: Counter[int] = Counter()
        for option in (option for slot in loose for option in slot):
            for device in option.free:
                wanted.update(dict(catalog.counters.get(device, ()) + option.terms.costs.get(device, ())))
        scarce = [consumable for consumable, amount in wanted.items() if amount > left[consumable]]
        plenty = self._start._replace(left=tuple(wanted[consumable] for consumable in range(len(left))))
        if not scarce or self._surely_fails(loose, plenty):
            return []
        kinds = overdrawn([need_of(slot, self._start) for slot in loose], left, catalog)
        scarce = [
            consumable for consumable in scarce if catalog.consumables.kinds[consumable] in kinds
        ] or scarce
        names = sorted({catalog.consumables.all[consumable].name for consumable in scarce})
        return [CapacityExceeded(_names(loose), tuple(names), self._takers(scarce))]

    def _held(self, devices: Iterable[int]) -> tuple[tuple[DeviceId, str], ...]:
        return tuple([(self._ids[n], claim) for n in sorted(devices) for claim in self._node.holders(n)])

    def _takers(self, consumables: Iterable[int]) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(claim for each in consumables for claim in self._node.takers.get(each, ()))
        )

    def _surely_fails(self, slots: Sequence[RequestOptions], start: SearchState) -> bool:
        try:
            return Search(slots, start, self._budget).first_fit() is None
        except (OutOfSteps, Refusal):
            return False


def _short(option: RequestOption) -> bool:
    return option.count > min(len(option.free), MOST_DEVICES)


def _blocked(depleted: Iterable[DepletedDevice]) -> tuple[tuple[DeviceId, str], ...]:
    return tuple(dict.fromkeys((lack.device, claim) for lack in depleted for claim in lack.takers))


def _names(slots: Sequence[RequestOptions]) -> tuple[tuple[str, str], ...]:
    return tuple((slot[0].claim, slot[0].subrequest.name.partition("/")[0]) for slot in slots)


def _keeping(slots: Sequence[RequestOptions], rules: Collection[BoundConstraint]) -> list[RequestOptions]:
    return [
        tuple(replace(option, rules=tuple(rule for rule in option.rules if rule in rules)) for option in slot)
        for slot in slots
    ]
