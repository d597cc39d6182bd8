"""Finds what prepare would refuse in a claim, whichever devices the scheduler gave it.

It tries prepare's own plan on the most favourable allocations of sample devices.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import product

from core.diagnostics.validation.sample_devices import Facts, SampleDevices, facts_of
from core.diagnostics.validation.sample_nodes import (
    PROFILE_NAME,
    RECENT_DRIVER,
    TrialBudget,
    TrialBudgetExceeded,
    ValidationFinding,
    ValidationResult,
)
from core.errors import Code, Refusal
from core.model.claim import (
    AllocatedDevice,
    Claim,
    ConfigKind,
    DeviceConfig,
    MpsConfig,
    ObjectRef,
    ParametersRefused,
)
from core.model.claim_spec import MAX_DEVICES, DeviceConstraint, DeviceRequest, SubRequest
from core.model.config import Sharing
from core.model.document import FieldError, FieldPath
from core.model.quantity import MEBIBYTE
from core.model.resource_slice import DRIVER_NAME
from core.node.allocatable.offers import DeviceOffer, most_mps_clients
from core.node.device_config.plan import choose_config, plan_claim, wrong_kind
from core.node.inventory import NodeDevice

_POSITION = re.compile("0|[1-9][0-9]?")
# A partition that is made on demand has no UUID yet, and goes by its device's name.
_IDENTITIES = {
    ConfigKind.GPU: re.compile("GPU-.+"),
    ConfigKind.MIG: re.compile("MIG-.+|gpu-[0-9]+-mig-.+"),
}

_MAX_DEVICES_TRIED = 2000
# All replicas of a device have the same value of each of these.
_SAME_FOR_REPLICAS = {
    *(f"{DRIVER_NAME}/{name}" for name in ("uuid", "parentUUID", "index", "minor")),
    "resource.kubernetes.io/pciBusID",
}


@dataclass(frozen=True)
class ConfigEntry:
    """One of this driver's configs, from the claim or from a class that it names."""

    config: DeviceConfig
    path: FieldPath
    """The path leads to the parameters or, for those of a class, to the request that names the class."""
    device_class: str | None = None


@dataclass(frozen=True)
class ClaimToCheck:
    requests: Mapping[FieldPath, DeviceRequest]
    """The requests are keyed by their paths. Each subrequest has its class's selectors beside its own."""
    entries: Sequence[ConfigEntry] = ()
    constraints: Sequence[DeviceConstraint] = ()


@dataclass(frozen=True)
class _SampleChoice:
    """One subrequest, given devices of one sort."""

    subrequest: SubRequest
    offer: DeviceOffer
    facts: Facts
    distinct: bool
    """It is true if a constraint keeps it from getting several replicas of one device."""

    @property
    def allocated(self) -> AllocatedDevice:
        device = AllocatedDevice(
            self.subrequest.name, DRIVER_NAME, "", self.offer.device.name, self.subrequest.admin_access
        )
        if not self.offer.shared:
            return device
        mebibytes = math.ceil(dict(self.subrequest.capacity).get("memory", 0) / MEBIBYTE)
        consumed = (("memory", Fraction(mebibytes * MEBIBYTE)),) if self.offer.mps else ()
        return replace(device, share_id="share", consumed=consumed)

    @property
    def fits_one_device(self) -> bool:
        if not self.offer.shared or self.distinct:
            return False
        stated = [int(it) for it in self.facts.get("replicas", ()) if it.isdecimal()]
        if not self.offer.mps:
            return True
        most_clients = max(stated) if stated else most_mps_clients(self.offer.device)
        return (self.subrequest.count or 1) <= most_clients


@dataclass(frozen=True)
class _Trial:
    """The outcome of trying one choice alone, under the config entry that applies to it."""

    path: FieldPath
    choice: _SampleChoice
    entry: ConfigEntry | None
    refusal: Refusal | None


def check_claim(spec: ClaimToCheck, devices: SampleDevices) -> ValidationResult:
    """Return what prepare would refuse in the claim.

    A finding is certain if a request, or an entry of the config, can work on no conceivable device.
    """
    found = {finding.fault.path: finding for finding in _misspelt_profiles(spec)}
    subrequests = [subrequest for request in spec.requests.values() for subrequest in request.alternatives]
    if not spec.entries and all(subrequest.count in (1, None) for subrequest in subrequests):
        return ValidationResult(tuple(found.values()))
    try:
        everywhere = _by_path(_Check(spec, devices.conceivable).findings())
        found |= everywhere
        if not any(entry.config.sharing for entry in spec.entries):
            return ValidationResult(tuple(found.values()))
        on_known = _by_path(
            _Check(
                spec, lambda subrequest: devices.known(subrequest) or devices.conceivable(subrequest)
            ).findings()
        )
    except TrialBudgetExceeded:
        return ValidationResult(tuple(found.values()), is_complete=False)
    is_refused = any(finding.is_certain for finding in found.values())
    for path, finding in on_known.items():
        if path in everywhere:  # A known GPU's figures are the more useful.
            found[path] = replace(finding, is_certain=everywhere[path].is_certain)
        elif not is_refused:
            complaint = f"{finding.fault.complaint}, and gpudra knows no matching GPU on which it works"
            found[path] = ValidationFinding(
                finding.code, replace(finding.fault, complaint=complaint), is_certain=False
            )
    for_unknown_gpus = any(map(_limits_memory, spec.entries)) and any(
        devices.conceivable(subrequest) and not devices.known(subrequest) for subrequest in subrequests
    )
    return ValidationResult(tuple(found.values()), is_complete=is_refused or not for_unknown_gpus)


class _Check:
    """Tries one claim on one set of devices."""

    def __init__(
        self,
        spec: ClaimToCheck,
        offers_for: Callable[[SubRequest], list[DeviceOffer]],
        budget: TrialBudget | None = None,
    ) -> None:
        self._spec = spec
        self._offers_for = offers_for
        self._budget = budget or TrialBudget(_MAX_DEVICES_TRIED)
        self._trials = [
            self._try_alone(
                path,
                _SampleChoice(
                    subrequest, offer, facts_of(subrequest.selectors), self._is_distinct(subrequest)
                ),
            )
            for path, request in spec.requests.items()
            for subrequest in request.alternatives
            for offer in offers_for(subrequest)
        ]

    def findings(self) -> Iterator[ValidationFinding]:
        for path, request in self._spec.requests.items():
            by_subrequest = [
                [it for it in self._trials if it.choice.subrequest is subrequest]
                for subrequest in request.alternatives
            ]
            hopeless = [trials[0] for trials in by_subrequest if trials and all(it.refusal for it in trials)]
            for trial in hopeless:
                assert trial.refusal
                yield _finding(
                    trial.refusal, path, trial.entry, is_certain=len(hopeless) == len(by_subrequest)
                )
        for entry in self._spec.entries:
            trials = [trial for trial in self._trials if trial.entry is entry]
            if not trials:
                yield from self._unused(entry)
                continue
            always_refused = all(it.refusal for it in trials)
            refusal = trials[0].refusal if always_refused else self._try_together(entry)
            if refusal:
                yield _finding(refusal, trials[0].path, entry, is_certain=True)

    def _is_distinct(self, subrequest: SubRequest) -> bool:
        return any(
            it.distinct and it.attribute in _SAME_FOR_REPLICAS and it.covers(subrequest)
            for it in self._spec.constraints
        )

    def _try_alone(self, path: FieldPath, choice: _SampleChoice) -> _Trial:
        entries = self._spec.entries
        config = choose_config([entry.config for entry in entries], choice.allocated, choice.offer.device)
        entry = next((entry for entry in entries if entry.config is config), None)
        if (
            config
            and isinstance(config.sharing, MpsConfig)
            and _device_keys(config)
            and self._is_joint(config)
        ):
            # Which limit a device gets depends on the other requests, so that is tried with them.
            config = replace(
                config, sharing=replace(config.sharing, memory_limit=None, device_memory_limits=())
            )
        return _Trial(path, choice, entry, _refusal_of([choice], config, self._budget))

    def _is_joint(self, config: DeviceConfig) -> bool:
        """Return whether the config may put the devices of several requests under one daemon."""
        named = {name.partition("/")[0] for name in config.requests}
        return isinstance(config.sharing, MpsConfig) and len(named or self._spec.requests) > 1

    def _try_together(self, entry: ConfigEntry) -> Refusal | None:
        if not self._is_joint(entry.config):
            return None
        options: dict[FieldPath, list[_SampleChoice]] = defaultdict(list)
        optional = {it.path for it in self._trials if it.entry is not entry and not it.refusal}
        for trial in (it for it in self._trials if it.entry is entry and not it.refusal):
            options[trial.path].append(trial.choice)
        first = None
        # None leaves out a request that also works under another entry.
        per_request: list[Sequence[_SampleChoice | None]] = [
            [*its, None] if path in optional else its for path, its in options.items()
        ]
        for picked in product(*per_request):
            self._budget.spend(1)
            choices = [choice for choice in picked if choice]
            if choices and sum(choice.subrequest.count or 1 for choice in choices) <= MAX_DEVICES:
                if not (refusal := _refusal_of(choices, entry.config, self._budget)):
                    return None
                first = first or refusal
        return first

    def _unused(self, entry: ConfigEntry) -> Iterator[ValidationFinding]:
        """Check an entry that applies to no device, because others override it or it is for another kind."""
        choices = [trial.choice for trial in self._trials]
        subrequests = [
            subrequest for request in self._spec.requests.values() for subrequest in request.alternatives
        ]
        if any(choose_config([entry.config], it.allocated, it.offer.device) for it in choices):
            alone = _Check(replace(self._spec, entries=[entry]), self._offers_for, self._budget)
            for finding in () if entry.device_class else alone.findings():
                yield replace(finding, is_certain=False)
        elif choices and not entry.config.requests and all(map(self._offers_for, subrequests)):
            refusal = wrong_kind(entry.config, choices[0].subrequest.name, choices[0].offer.device)
            yield _finding(refusal, self._trials[0].path, entry, is_certain=True)


def _refusal_of(
    choices: Sequence[_SampleChoice], config: DeviceConfig | None, budget: TrialBudget
) -> Refusal | None:
    """Return why prepare refuses these devices under this config, whichever UUIDs they have."""
    claim = Claim(ObjectRef("", "", ""), (), (config,) if config else ())
    first = None
    for identified in _identified(choices, config):
        budget.spend(len(identified))
        offers = [_offer(choice, f"gpu-{at}", uuid) for at, (choice, uuid) in enumerate(identified)]
        devices = [(choice.allocated, it.device) for (choice, _), it in zip(identified, offers, strict=True)]
        try:
            plan_claim(claim, devices, {offer.device.name: offer for offer in offers}, RECENT_DRIVER)
        except Refusal as refusal:
            first = first or refusal.with_traceback(None)
        else:
            return None
    return first


def _device_keys(config: DeviceConfig | None) -> list[str]:
    """Return the UUIDs and positions by which a config limits single devices."""
    sharing = config.sharing if config else None
    return [key for key, _ in sharing.device_memory_limits] if isinstance(sharing, MpsConfig) else []


def _identified(
    choices: Sequence[_SampleChoice], config: DeviceConfig | None
) -> Iterator[list[tuple[_SampleChoice, str]]]:
    """Yield each way of giving the devices the UUIDs and positions that the config names."""
    keys, identity = _device_keys(config), _IDENTITIES.get(config.kind if config else ConfigKind.GPU)
    named = [key for key in keys if identity and identity.fullmatch(key) and _may_be_got(key, choices)]
    positions = [int(key) for key in keys if _POSITION.fullmatch(key)]
    enough = min(max(len(named), max(positions, default=0) + 1), MAX_DEVICES)
    counts = [
        1 if it.fits_one_device else it.subrequest.count or (1 if it.offer.shared else enough)
        for it in choices
    ]
    if not keys:  # Two devices then show all that more would.
        counts = [min(count, 2) for count in counts]
    named = named[: sum(counts)]
    spare = sum(counts) - len(named)
    for before in range(spare + 1 if named and positions else 1):
        # These sort before and after any UUID.
        uuids = [f"{'!' if at < before else '~'}{at:02}" for at in range(spare)]
        for order in _orders(counts):
            yield [
                (choices[at], named[0] if named and choices[at].fits_one_device else uuid)
                for at, uuid in zip(order, sorted([*named, *uuids]), strict=True)
            ]
            if not keys:
                return


def _may_be_got(uuid: str, choices: Sequence[_SampleChoice]) -> bool:
    return any(uuid in choice.facts.get("uuid", [uuid]) for choice in choices)


def _orders(counts: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Yield each distinct sequence in which every index appears as often as its count says."""
    if not any(counts):
        yield ()
    for first in (at for at, count in enumerate(counts) if count):
        rest = [count - 1 if at == first else count for at, count in enumerate(counts)]
        yield from ((first, *order) for order in _orders(rest))


def _offer(choice: _SampleChoice, name: str, uuid: str) -> DeviceOffer:
    offer, gpu = choice.offer, choice.offer.device.gpu
    gpu = replace(gpu, uuid=uuid, partitions=tuple(replace(it, uuid=uuid) for it in gpu.partitions))
    offer = replace(
        offer, device=NodeDevice(name, gpu, time_slice_configurable=True, placement=offer.device.placement)
    )
    if offer.sharing is Sharing.MPS and choice.fits_one_device:
        return replace(offer, replicas=max(offer.replicas, choice.subrequest.count or 1))
    return offer


def _by_path(findings: Iterator[ValidationFinding]) -> dict[FieldPath, ValidationFinding]:
    """Keep one finding for each field, a certain one if there is any."""
    by_path: dict[FieldPath, ValidationFinding] = {}
    for finding in sorted(findings, key=lambda it: not it.is_certain):
        by_path.setdefault(finding.fault.path, finding)
    return by_path


def _finding(
    refusal: Refusal, request: FieldPath, entry: ConfigEntry | None, is_certain: bool
) -> ValidationFinding:
    problem = refusal.problem
    if not (entry and isinstance(refusal, ParametersRefused)):
        fault = FieldError(request, f"would be refused, as in: {problem.cause}", problem.remedy)
    elif entry.device_class:
        complaint = f"names the class {entry.device_class}, whose parameter {refusal.fault}"
        fault = FieldError(entry.path, complaint, problem.remedy)
    else:
        fault = replace(refusal.fault, path=(*entry.path, *refusal.fault.path))
    return ValidationFinding(problem.code, fault, is_certain)


def _limits_memory(entry: ConfigEntry) -> bool:
    sharing = entry.config.sharing
    return isinstance(sharing, MpsConfig) and bool(sharing.memory_limit or sharing.device_memory_limits)


def _misspelt_profiles(spec: ClaimToCheck) -> Iterator[ValidationFinding]:
    for path, request in spec.requests.items():
        for subrequest in request.alternatives:
            names = sorted(facts_of(subrequest.selectors).get("profile", ()))
            if wrong := [name for name in names if not PROFILE_NAME.fullmatch(name)]:
                remedy = "Write it like 1g.10gb; `gpudra devices` lists a GPU's profiles"
                fault = FieldError(path, f"selects {wrong[0]!r}, which is no MIG profile", remedy)
                yield ValidationFinding(Code.BAD_SELECTOR, fault, is_certain=wrong == names)
