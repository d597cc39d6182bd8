"""Turns the inventory and the config in force into what each API offers."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from core.config import PluginOptions
from core.edits import ONLY_THESE_CARDS, ContainerEdits
from core.grants import CDI_STRATEGIES, RUNTIME_STRATEGIES, Wiring
from core.handout import Counter, Handout
from core.inventory import Gpu, Inventory
from core.leases import Leases, lease_uid
from core.listing import Listing
from core.offers import Offer, plan_offers
from core.policy import Policy, PolicyKeeper
from core.ports.cluster import Reporter
from core.ports.gpus import Gpus
from core.ports.kubelet import Advertiser, Assignments
from core.ports.node import CdiSpecs
from core.problems import Code, GpudraError, Problem, Unreachable
from core.report import Door
from core.stock import Stock
from core.units import Assignment, Unit

_NO_DRA = Problem(
    Code.CONFIG_UNMET,
    "Cards are given to DRA, which this cluster does not serve, so no pod can have them",
    "Use --api auto, and `api: device-plugin` in the config's rules",
)


class Dispatcher:
    """For one thread. Others read `listing` and `assignments`, which are replaced whole."""

    def __init__(
        self,
        stock: Stock,
        policies: PolicyKeeper,
        leases: Leases,
        handout: Handout,
        advertiser: Advertiser,
        kubelet: Assignments,
        gpus: Gpus,
        cdi: CdiSpecs,
        reporter: Reporter,
    ) -> None:
        self._stock = stock
        self._policies = policies
        self._leases = leases
        self._handout = handout
        self._advertiser = advertiser
        self._kubelet = kubelet
        self._gpus = gpus
        self._cdi = cdi
        self._reporter = reporter
        self._last_seen: dict[str, Gpu] = {}
        self._units: dict[str, list[Unit]] = {}
        self._unfinished = False
        self.listing: Listing | None = None
        self.assignments: Sequence[Assignment] | None = None
        """None until the kubelet has answered."""
        self.on_change: Callable[[], None] = lambda: None

    @property
    def is_changing_over(self) -> bool:
        return bool(self.listing and any(p.code is Code.GPU_AWAITS_HOLDERS for p in self.listing.problems))

    def reconcile(self) -> None:
        """Cheap while nothing changes, so that it can be called every second."""
        inventory, policy, listing = self._stock.inventory, self._policies.policy, self.listing
        if policy and (
            self._unfinished or not listing or (listing.inventory, listing.policy) != (inventory, policy)
        ):
            self._relist(inventory, policy)
        self._advertiser.advertise(self._units)

    def look_at_holders(self) -> None:
        """Ask the kubelet which pods have which units, unless that is known to be none."""
        if self.assignments is None or self.assignments or self._units:
            with suppress(Unreachable):
                before, self.assignments = self.assignments, self._kubelet.assignments()
                if self.assignments != before:
                    self._unfinished = True
                    self.on_change()

    def _relist(self, inventory: Inventory, policy: Policy) -> None:
        gpus = self._installed(inventory)
        offers, problems = plan_offers(gpus, policy.config, policy.door)
        if not policy.dra_served and any(offer.door is Door.DRA for offer in offers):
            problems.append(_NO_DRA)
        self._leases.adopt(gpus, self.assignments or ())
        withheld = self._leases.settle(offers, policy.dra_served)
        problems += withheld.values()
        wired = {}
        for offer in (offer for offer in offers if offer.gpu.card.uuid not in withheld):
            try:
                inventory.gpu_named(offer.gpu.name)
                if offer.door is Door.DEVICE_PLUGIN:
                    wired[offer.gpu.card.uuid] = self._wire(offer, inventory, policy.config.options)
            except GpudraError as error:
                withheld[offer.gpu.card.uuid] = error.problem
                problems += [] if error.problem in inventory.problems else [error.problem]
        self._unfinished = any(problem.code is not Code.CONFIG_UNMET for problem in problems)
        self._handout.counter = Counter(policy.config, wired)
        self._adopt_listing(
            Listing(inventory, policy, tuple(offers), withheld, tuple(dict.fromkeys(problems)))
        )

    def _installed(self, inventory: Inventory) -> list[Gpu]:
        """A card that has stopped answering keeps its place, as unhealthy, so that no other takes it."""
        silent = {name for name, _ in inventory.faulty} if inventory.driver else set(self._last_seen)
        self._last_seen = {name: gpu for name, gpu in self._last_seen.items() if name in silent}
        self._last_seen |= {gpu.name: gpu for gpu in inventory.gpus}
        return sorted(self._last_seen.values(), key=lambda gpu: gpu.card.index)

    def _wire(self, offer: Offer, inventory: Inventory, options: PluginOptions) -> Wiring:
        """There is a spec under any strategy: after a reboot the kubelet replays its old answers."""
        strategies, simulated = set(options.list_strategies), not self._gpus.needs_nvidia_runtime
        pass_nodes = options.pass_device_specs and bool(strategies & RUNTIME_STRATEGIES)
        try:
            common, own = (
                self._gpus.driver_edits(inventory.working_driver()),
                self._gpus.card_edits(offer.gpu.card),
            )
            ids = self._cdi.write(
                lease_uid(offer.gpu.card.uuid), common + ONLY_THESE_CARDS, {offer.gpu.name: own}
            )
        except GpudraError:
            if simulated or pass_nodes or strategies & CDI_STRATEGIES:
                raise
            return Wiring(offer)  # NVIDIA's runtime finds the driver's files by itself.
        edits = common + own
        direct = edits if simulated else ContainerEdits(device_nodes=edits.device_nodes if pass_nodes else ())
        return Wiring(offer, ids[offer.gpu.name], direct)

    def _adopt_listing(self, listing: Listing) -> None:
        before, self.listing = self.listing, listing
        if listing != before:
            self._units = listing.units()
            for problem in _new_problems(before, listing):
                self._reporter.warn_node(problem)
            self.on_change()


def _new_problems(before: Listing | None, now: Listing) -> list[Problem]:
    return [problem for problem in now.problems if not before or problem not in before.problems]
