"""Finds what prepare would refuse in a claim, whichever devices the scheduler gave it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from core.allocation.requests import MOST_DEVICES, Ask, Constraint, Request
from core.claims import DeviceConfig, Mps, ParametersRefused
from core.devices import DRIVER_NAME
from core.documents import Fault, FieldPath
from core.fitting.plan import choose_config, wrong_kind
from core.offering.offers import Offer
from core.problems import Code, Refusal
from core.validation.findings import Budget, Finding, Findings, OutOfTrials
from core.validation.sample_allocations import Choice, device_keys, refusal_of
from core.validation.sample_cards import PROFILE_NAME
from core.validation.sample_devices import SampleDevices
from core.validation.selector_facts import facts_of

_MOST_DEVICES_TRIED = 2000
# All replicas of a device have the same value of each of these.
_SAME_FOR_REPLICAS = {
    *(f"{DRIVER_NAME}/{name}" for name in ("uuid", "parentUUID", "index", "minor")),
    "resource.kubernetes.io/pciBusID",
}


@dataclass(frozen=True)
class Entry:
    """This is one of this driver's configs, from the claim or from a class that it names."""

    config: DeviceConfig
    path: FieldPath
    """It leads to the parameters, or for those of a class to the request that names the class."""
    device_class: str | None = None


@dataclass(frozen=True)
class ClaimSpec:
    requests: Mapping[FieldPath, Request]
    """They are by their paths. Each alternative has its class's selectors beside its own."""
    entries: Sequence[Entry] = ()
    constraints: Sequence[Constraint] = ()


@dataclass(frozen=True)
class _Trial:
    path: FieldPath
    choice: Choice
    entry: Entry | None
    refusal: Refusal | None


def check_claim(spec: ClaimSpec, devices: SampleDevices) -> Findings:
    """A finding is certain if a request, or an entry of the config, can work on no conceivable device."""
    found = {finding.fault.path: finding for finding in _misspelt_profiles(spec)}
    asks = [ask for request in spec.requests.values() for ask in request.alternatives]
    if not spec.entries and all(ask.count in (1, None) for ask in asks):
        return Findings(tuple(found.values()))
    try:
        everywhere = _by_path(_Check(spec, devices.conceivable).findings())
        found |= everywhere
        if not any(entry.config.sharing for entry in spec.entries):
            return Findings(tuple(found.values()))
        on_known = _by_path(
            _Check(spec, lambda ask: devices.known(ask) or devices.conceivable(ask)).findings()
        )
    except OutOfTrials:
        return Findings(tuple(found.values()), is_complete=False)
    is_refused = any(finding.is_certain for finding in found.values())
    for path, finding in on_known.items():
        if path in everywhere:  # A known card's figures are the more useful.
            found[path] = replace(finding, is_certain=everywhere[path].is_certain)
        elif not is_refused:
            complaint = f"{finding.fault.complaint}, and gpudra knows no matching card on which it works"
            found[path] = Finding(finding.code, replace(finding.fault, complaint=complaint), False)
    for_unknown_cards = any(map(_limits_memory, spec.entries)) and any(
        devices.conceivable(ask) and not devices.known(ask) for ask in asks
    )
    return Findings(tuple(found.values()), is_complete=is_refused or not for_unknown_cards)


class _Check:
    """This tries one claim on one set of devices."""

    def __init__(
        self, spec: ClaimSpec, offers_for: Callable[[Ask], list[Offer]], budget: Budget | None = None
    ) -> None:
        self._spec = spec
        self._offers_for = offers_for
        self._budget = budget or Budget(_MOST_DEVICES_TRIED)
        self._trials = [
            self._try_alone(path, Choice(ask, offer, facts_of(ask.selectors), self._is_distinct(ask)))
            for path, request in spec.requests.items()
            for ask in request.alternatives
            for offer in offers_for(ask)
        ]

    def findings(self) -> Iterator[Finding]:
        for path, request in self._spec.requests.items():
            by_ask = [[it for it in self._trials if it.choice.ask is ask] for ask in request.alternatives]
            hopeless = [trials[0] for trials in by_ask if trials and all(it.refusal for it in trials)]
            for trial in hopeless:
                assert trial.refusal
                yield _finding(trial.refusal, path, trial.entry, is_certain=len(hopeless) == len(by_ask))
        for entry in self._spec.entries:
            trials = [trial for trial in self._trials if trial.entry is entry]
            if not trials:
                yield from self._unused(entry)
            elif (
                refusal := trials[0].refusal
                if all(it.refusal for it in trials)
                else self._try_together(entry)
            ):
                yield _finding(refusal, trials[0].path, entry, is_certain=True)

    def _is_distinct(self, ask: Ask) -> bool:
        return any(
            it.distinct and it.attribute in _SAME_FOR_REPLICAS and it.covers(ask)
            for it in self._spec.constraints
        )

    def _try_alone(self, path: FieldPath, choice: Choice) -> _Trial:
        entries = self._spec.entries
        config = choose_config([entry.config for entry in entries], choice.allocated, choice.offer.device)
        entry = next((entry for entry in entries if entry.config is config), None)
        if config and isinstance(config.sharing, Mps) and device_keys(config) and self._is_joint(config):
            # Which limit a device gets depends on the other requests, so that is tried with them.
            config = replace(
                config, sharing=replace(config.sharing, memory_limit=None, device_memory_limits=())
            )
        return _Trial(path, choice, entry, refusal_of([choice], config, self._budget))

    def _is_joint(self, config: DeviceConfig) -> bool:
        """Return whether the config may put the devices of several requests under one daemon."""
        named = {name.partition("/")[0] for name in config.requests}
        return isinstance(config.sharing, Mps) and len(named or self._spec.requests) > 1

    def _try_together(self, entry: Entry) -> Refusal | None:
        if not self._is_joint(entry.config):
            return None
        options: dict[FieldPath, list[Choice]] = defaultdict(list)
        optional = {it.path for it in self._trials if it.entry is not entry and not it.refusal}
        for trial in (it for it in self._trials if it.entry is entry and not it.refusal):
            options[trial.path].append(trial.choice)
        first = None
        for picked in product(*([*its, *[None] * (path in optional)] for path, its in options.items())):
            self._budget.spend(1)
            choices = [choice for choice in picked if choice]
            if choices and sum(choice.ask.count or 1 for choice in choices) <= MOST_DEVICES:
                if not (refusal := refusal_of(choices, entry.config, self._budget)):
                    return None
                first = first or refusal
        return first

    def _unused(self, entry: Entry) -> Iterator[Finding]:
        """An entry is in force nowhere if others beat it, or if it is for another kind of device."""
        choices = [trial.choice for trial in self._trials]
        asks = [ask for request in self._spec.requests.values() for ask in request.alternatives]
        if any(choose_config([entry.config], it.allocated, it.offer.device) for it in choices):
            alone = _Check(replace(self._spec, entries=[entry]), self._offers_for, self._budget)
            for finding in () if entry.device_class else alone.findings():
                yield replace(finding, is_certain=False)
        elif choices and not entry.config.requests and all(map(self._offers_for, asks)):
            refusal = wrong_kind(entry.config, choices[0].ask.name, choices[0].offer.device)
            yield _finding(refusal, self._trials[0].path, entry, is_certain=True)


def _by_path(findings: Iterator[Finding]) -> dict[FieldPath, Finding]:
    """Keep one finding for each field, a certain one if there is any."""
    by_path: dict[FieldPath, Finding] = {}
    for finding in sorted(findings, key=lambda it: not it.is_certain):
        by_path.setdefault(finding.fault.path, finding)
    return by_path


def _finding(refusal: Refusal, request: FieldPath, entry: Entry | None, is_certain: bool) -> Finding:
    problem = refusal.problem
    if not (entry and isinstance(refusal, ParametersRefused)):
        fault = Fault(request, f"would be refused, as in: {problem.cause}", problem.remedy)
    elif entry.device_class:
        complaint = f"names the class {entry.device_class}, whose parameter {refusal.fault}"
        fault = Fault(entry.path, complaint, problem.remedy)
    else:
        fault = replace(refusal.fault, path=(*entry.path, *refusal.fault.path))
    return Finding(problem.code, fault, is_certain)


def _limits_memory(entry: Entry) -> bool:
    wish = entry.config.sharing
    return isinstance(wish, Mps) and bool(wish.memory_limit or wish.device_memory_limits)


def _misspelt_profiles(spec: ClaimSpec) -> Iterator[Finding]:
    for path, request in spec.requests.items():
        for names in (sorted(facts_of(ask.selectors).get("profile", ())) for ask in request.alternatives):
            if wrong := [name for name in names if not PROFILE_NAME.fullmatch(name)]:
                remedy = "Write it like 1g.10gb; `gpudra devices` lists a card's profiles"
                fault = Fault(path, f"selects {wrong[0]!r}, which is no MIG profile", remedy)
                yield Finding(Code.BAD_SELECTOR, fault, is_certain=wrong == names)
