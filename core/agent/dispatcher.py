"""Turns the inventory and the config in force into what each API offers."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from core.agent.file_check import FileCheck, MissingFiles
from core.device_plugin.grants import Wiring
from core.device_plugin.handout import Counter, Handout
from core.device_plugin.leases import Leases
from core.device_plugin.wirer import Wirer
from core.devices import card_name_of
from core.node.injection import Injection, decide
from core.node.inventory import Gpu, Inventory
from core.node.ledger import Ledger
from core.node.news import warn_of_new
from core.node.policy import Policy, PolicyKeeper
from core.node.runtime_keeper import RuntimeKeeper
from core.node.stock import Stock
from core.offering.division import divide
from core.offering.listing import Listing
from core.offering.offers import Offer
from core.offering.shared_devices import Taken, taken_by
from core.ports.cluster import Reporter
from core.ports.gpus import Gpus
from core.ports.kubelet import Advertiser, Assignments
from core.problems import Problem, Unreachable
from core.report import Door
from core.units import Assignment, Unit, card_of


class Dispatcher:
    """For one thread. Others read `listing` and `assignments`, which are replaced whole."""

    def __init__(
        self,
        stock: Stock,
        ledger: Ledger,
        policies: PolicyKeeper,
        runtime: RuntimeKeeper,
        files: FileCheck,
        gpus: Gpus,
        leases: Leases,
        wirer: Wirer,
        handout: Handout,
        advertiser: Advertiser,
        kubelet: Assignments,
        reporter: Reporter,
    ) -> None:
        self._stock = stock
        self._ledger = ledger
        self._policies = policies
        self._runtime = runtime
        self._files = files
        self._simulated = not gpus.needs_nvidia_runtime
        self._leases = leases
        self._wirer = wirer
        self._handout = handout
        self._advertiser = advertiser
        self._kubelet = kubelet
        self._reporter = reporter
        self._last_seen: dict[str, Gpu] = {}
        self._units: dict[str, list[Unit]] = {}
        self._basis: object = None
        self._refused: Mapping[str, Problem] = {}
        self.is_changing_over = False
        """Something is waiting, for its holders to end or for another try."""
        self.listing: Listing | None = None
        self.assignments: Sequence[Assignment] | None = None
        """None until the kubelet has answered."""
        self.on_change: Callable[[], None] = lambda: None

    @property
    def needs_watching(self) -> bool:
        """Whether there may be work that no change announces, such as a kubelet that has forgotten us."""
        # Shares are counted at this pace, not at each prepare, so that a burst of pods costs few writes.
        shares = self.listing is not None and self.listing.has_shared_devices
        return self.is_changing_over or self._files.is_troubled or bool(self._units) or shares

    def reconcile(self) -> None:
        """Cheap while nothing changes, so that it can be called every second."""
        inventory, policy, assignments = self._stock.inventory, self._policies.policy, self.assignments or ()
        basis = inventory, policy, assignments, self._runtime.software, self._refused
        if policy and (
            self.is_changing_over
            or basis != self._basis
            or self._wirer.is_outdated()
            or self._files.is_outdated()
        ):
            self._adopt(self._relist(inventory, policy, assignments))
            self._basis = basis
        elif (listing := self.listing) and (taken := self._taken(listing.offers)) != listing.taken:
            self._adopt(replace(listing, taken=taken))
        self._advertiser.advertise(self._units)

    def note_refused(self, cards: Mapping[str, Problem]) -> None:
        """Replace the cards whose devices the API server refuses. Any thread may call this."""
        if cards != self._refused:
            self._refused = cards
            self.on_change()

    def look_at_holders(self) -> None:
        """Ask the kubelet which pods have which units, unless that is known to be none."""
        if self.assignments is None or self.assignments or self._units:
            with suppress(Unreachable):
                before, self.assignments = self.assignments, self._kubelet.assignments()
                if self.assignments != before:
                    self.on_change()

    def _relist(self, inventory: Inventory, policy: Policy, assignments: Sequence[Assignment]) -> Listing:
        offers, unmet = divide(self._installed(inventory), policy, inventory.driver)
        # The MPS daemon of a withdrawn card ends with its last pod, since it would block a reset.
        kept = {o.gpu.name: o for o in offers if not (o.mps and inventory.must_be_closed(o.gpu))}
        waiting = self._leases.settle(kept, assignments, policy.dra_served)
        withheld = {o.gpu.name: problem for o in offers if (problem := _fault(o, inventory))} | waiting
        sound = [o for o in offers if o.door is not Door.NONE and o.gpu.name not in withheld]
        missing = self._files.look(sound)
        injection = decide(policy.config.options, self._runtime.software, self._simulated, not missing.common)
        unservable = {o.gpu.name: problem for o in sound if (problem := _obstacle(o, injection, missing))}
        ready = [o for o in sound if o.door is Door.DEVICE_PLUGIN and o.gpu.name not in unservable]
        wired = self._wirer.wire(ready, inventory.driver, injection.options) if inventory.driver else {}
        unwired = {name: outcome for name, outcome in wired.items() if isinstance(outcome, Problem)}
        devices = {str(it.offer.gpu.uuid): it for it in wired.values() if isinstance(it, Wiring)}
        if injection.by_cdi_alone and (injection.by_cdi or not self._simulated):
            devices = {uuid: _without_mounts(wiring) for uuid, wiring in devices.items()}
        self._handout.counter = Counter(injection.options, devices)
        self.is_changing_over = bool(waiting or unwired) or self._leases.any_closing
        unservable |= {o.gpu.name: it for o in ready if o.gpu.name in unwired and (it := missing.of(o))}
        uuids = {o.gpu.uuid for o in sound if o.gpu.name in unservable}
        on_dra = (o.gpu.name for o in sound if o.door is Door.DRA)
        refused = {name: problem for name in on_dra if (problem := self._refused.get(card_name_of(name)))}
        problems = (
            *unmet,
            *self._refused.values(),
            *waiting.values(),
            *unwired.values(),
            *unservable.values(),
            *filter(None, [missing.common]),
        )
        return Listing(
            inventory,
            policy,
            tuple(offers),
            withheld | refused | unwired | unservable,
            tuple(dict.fromkeys((*problems, *self._warnings(sound, injection)))),
            injection,
            frozenset(unservable),
            frozenset(held.unit for held in assignments if card_of(held.unit) in uuids),
            self._taken(offers),
        )

    def _taken(self, offers: Sequence[Offer]) -> dict[str, Taken]:
        records = self._ledger.records() if any(offer.shared for offer in offers) else ()
        return taken_by(hold for record in records for hold in record.holds)

    def _warnings(self, offers: Sequence[Offer], injection: Injection) -> list[Problem]:
        """Simulated cards often run where the host cannot be seen. Only the report says so."""
        doors = () if self._simulated else {offer.door for offer in offers}
        return [problem for door, problem in injection.warnings.items() if door in doors]

    def _installed(self, inventory: Inventory) -> list[Gpu]:
        """A card that has stopped answering keeps its place, as unhealthy, so that no other takes it."""
        silent = {name for name, _ in inventory.faulty} if inventory.driver else set(self._last_seen)
        self._last_seen = {name: gpu for name, gpu in self._last_seen.items() if name in silent}
        self._last_seen |= {gpu.name: gpu for gpu in inventory.gpus}
        return sorted(self._last_seen.values(), key=lambda gpu: gpu.card.index)

    def _adopt(self, listing: Listing) -> None:
        before, self.listing = self.listing, listing
        if listing != before:
            self._units = listing.units()
            warn_of_new(self._reporter, listing.problems, before.problems if before else ())
            self.on_change()


def _without_mounts(wiring: Wiring) -> Wiring:
    """A CDI spec displaces only the first mount at each path. That must be the pod's, not a copy of ours."""
    return replace(wiring, direct=replace(wiring.direct, mounts=()))


def _obstacle(offer: Offer, injection: Injection, missing: MissingFiles) -> Problem | None:
    """NVIDIA's runtime finds the driver's files by itself, so where it may act the wirer judges those."""
    needs_files = offer.door is Door.DRA or injection.by_cdi_alone
    return (missing.of(offer) if needs_files else None) or injection.blocked.get(offer.door)


def _fault(offer: Offer, inventory: Inventory) -> Problem | None:
    if inventory.driver is None:
        return inventory.problems[0]
    if withdrawal := inventory.withdrawal_of(offer.gpu):
        return withdrawal.problem
    faulty = dict(inventory.faulty).get(card_name_of(offer.gpu.name))
    return faulty.problem if faulty else offer.fault
