"""Sets cards up as a record says, and takes them down: settings, partitions, daemons and the CDI spec."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from core.devices import card_name_of, replica_name
from core.edits import ONLY_THESE_CARDS, ContainerEdits
from core.extras import Extras, channels_in
from core.fitting.device_kinds import HANDLERS
from core.fitting.leftover_specs import LeftoverSpecs
from core.fitting.tuner import Tuner
from core.mig import Partition
from core.mps import MpsDaemon
from core.node.inventory import NodeDevice
from core.node.ledger import Ledger
from core.node.locks import NamedLocks
from core.node.policy import PolicyKeeper
from core.node.stock import Stock
from core.ports.cluster import Reporter
from core.ports.gpus import Gpus
from core.ports.mps import MpsDaemons
from core.ports.node import CdiSpecs
from core.problems import Code, GpudraError, Problem, Refusal, Unreachable, refusal
from core.quantity import MEBIBYTE
from core.records import Hold, Limits, Record, overlap


@dataclass(frozen=True)
class Fitting:
    """One device that is ready."""

    hold: Hold
    device: NodeDevice
    partition: Partition | None = None
    mps_edits: ContainerEdits = field(default_factory=ContainerEdits)

    @property
    def uuid(self) -> str:
        return (self.partition and self.partition.uuid) or self.device.card.uuid


class Fitter:
    """Call it with the cards locked, and with the record in the ledger. Every call can be repeated."""

    def __init__(
        self,
        stock: Stock,
        policies: PolicyKeeper,
        ledger: Ledger,
        tuner: Tuner,
        gpus: Gpus,
        mps: MpsDaemons,
        cdi: CdiSpecs,
        reporter: Reporter,
    ) -> None:
        self._stock = stock
        self._policies = policies
        self._ledger = ledger
        self._tuner = tuner
        self._gpus = gpus
        self._mps = mps
        self._cdi = cdi
        self._reporter = reporter
        self._daemon_locks = NamedLocks()
        self.leftover_specs = LeftoverSpecs(cdi)

    def set_up(self, record: Record) -> tuple[list[Fitting], list[Problem]]:
        """A fitting for each live hold, and the tuning that could not be done. Raises for anything else."""
        self.leftover_specs.require_none_in_the_way(record)
        self._require_sole_holder(record)
        problems: list[Problem] = []
        for hold in {hold.uuid: hold for hold in record.live_holds if not hold.admin_access}.values():
            problems += self._tuner.converge(self._stock.inventory.find(hold.device))
        for problem in problems:
            if problem.code in (Code.MIG_MODE_STUCK, Code.MPS_FAILED):
                raise refusal(problem)
        fittings = [self._fit(hold) for hold in record.live_holds]
        return [self._served(fitting, fittings) for fitting in fittings], problems

    def common_edits(self) -> ContainerEdits:
        """Return what every container gets. Raises while something essential is missing."""
        return self._gpus.driver_edits(self._stock.inventory.working_driver()) + self.extra_edits()

    def extra_edits(self) -> ContainerEdits:
        """Return the part of `common_edits` that the config asks for. Raises for a required IMEX channel."""
        extras = self._extras()
        edits, _ = self._gpus.extra_edits(extras)
        if extras.imex_required and channels_in(edits) != extras.imex_channels:
            channels_alone = replace(extras, gds=False, gdrcopy=False, mofed=False)
            for problem in self._gpus.extra_edits(channels_alone)[1]:
                raise Unreachable(problem.code, problem.cause, problem.remedy)
            return self.extra_edits()  # The channel has just appeared.
        return edits

    def extra_problems(self) -> Sequence[Problem]:
        return self._gpus.extra_edits(self._extras())[1]

    def own_edits(self, fitting: Fitting) -> ContainerEdits:
        handler = HANDLERS[fitting.device.kind]
        return handler.container_edits(self._gpus, fitting.device, fitting.partition) + fitting.mps_edits

    def write_spec(self, uid: str, common: ContainerEdits, fittings: Sequence[Fitting]) -> list[str]:
        """Returns the CDI id of each fitting."""
        devices: dict[str, ContainerEdits] = {}
        for position, fitting in enumerate(fittings):
            # Two shares of one device may differ in their limits.
            name = fitting.device.name
            devices[replica_name(name, position) if name in devices else name] = self.own_edits(fitting)
        record = self._ledger.get(uid)
        assert record, "the intent comes first"
        with self.leftover_specs.replacing(uid):
            ids = self._cdi.write(record, common + ONLY_THESE_CARDS, devices)
        return [ids[name] for name in devices]

    def take_down(self, uid: str) -> None:
        """Needs neither the GPU driver nor the disk. What cannot be undone or written now is done later."""
        record = self._ledger.get(uid)
        self.leftover_specs.delete(uid, {hold.uuid for hold in record.live_holds} if record else set())
        if record:
            self._ledger.note(released := record.released())
            for hold in {hold.uuid: hold for hold in released.holds}.values():
                for problem in self.tidy(hold.uuid):
                    cause = f"{hold.device} is not yet as it was before {record.claim}: {problem.cause}"
                    remedy = "gpudra keeps trying, and finishes as soon as the card allows"
                    self._reporter.warn_node(Problem(Code.TUNING_NOT_RESTORED, cause, remedy))

    def tidy(self, uuid: str) -> list[Problem]:
        """Undo what the card's released holds brought about. Returns what could not be."""
        problems = []
        for record, hold in self._ledger.distinct_holds_on(uuid):
            try:
                if hold.released and hold.has_fittings:
                    self._dismantle(record, hold)
            except GpudraError as error:
                problems.append(error.problem)
        owing = next((hold for _, hold in self._ledger.distinct_holds_on(uuid) if hold.released), None)
        try:
            return problems + (self._tuner.converge(self._card_of(owing)) if owing else [])
        except GpudraError as error:
            return problems or [error.problem]

    def stop_orphans(self, daemons: Collection[str]) -> None:
        """Those of these daemons that no hold names. Takes no card's lock, so a slow card delays nothing."""
        for name in set(daemons) - self._daemons_held():
            with self._daemon_locks.hold([name]):
                if name not in self._daemons_held():
                    self._mps.stop(name)

    def must_create(self, device: NodeDevice) -> bool:
        """Return whether a device that is offered on demand has yet to be made."""
        return HANDLERS[device.kind].must_create(self._gpus, device)

    def _require_sole_holder(self, record: Record) -> None:
        """Two claims' records clash only if one is stale, and neither is acted on until it is known which."""
        for hold in () if record.is_lease else record.live_holds:
            holds_on = self._ledger.distinct_holds_on if hold.shared else self._ledger.holds_on
            for other, its in holds_on(hold.uuid):
                is_rival = other.claim.uid != record.claim.uid and not (its.released or its.resource)
                if is_rival and hold.clashes_with(its):
                    cause = f"The node's records give {hold.device} to both {record.claim} and {other.claim}"
                    remedy = "The stale record is dropped once the API server says that its claim has ended"
                    raise Refusal(Code.DEVICE_HELD, cause, remedy)

    def _extras(self) -> Extras:
        return policy.config.options.extras if (policy := self._policies.policy) else Extras()

    def _card_of(self, hold: Hold) -> NodeDevice:
        return self._stock.inventory.find(card_name_of(hold.device))

    def _daemons_held(self) -> set[str]:
        return {hold.mps.daemon for record in self._ledger.records() for hold in record.holds if hold.mps}

    def _fit(self, hold: Hold) -> Fitting:
        device = self._stock.inventory.find(hold.device)
        return Fitting(hold, device, HANDLERS[device.kind].set_up(self._gpus, device, hold))

    def _served(self, fitting: Fitting, all_fittings: Sequence[Fitting]) -> Fitting:
        """With its MPS daemon running, if it has one."""
        if not (use := fitting.hold.mps):
            return fitting
        served = {
            it.uuid: it.hold.mps for it in all_fittings if it.hold.mps and it.hold.mps.daemon == use.daemon
        }
        memory = tuple(
            (uuid, its.limits.memory_bytes) for uuid, its in served.items() if its.limits.memory_bytes
        )
        daemon = MpsDaemon(use.daemon, tuple(served), use.limits.thread_percentage, memory, use.multi_user)
        with self._daemon_locks.hold([daemon.name]):
            edits = self._mps.start(daemon)
        return replace(fitting, mps_edits=edits + _client_limits(fitting.hold.own_limits))

    def _dismantle(self, record: Record, hold: Hold) -> None:
        # A claim that is allocated afresh gives its daemon the same name on another card.
        others = (*record.holds, *(it for _, it in self._ledger.distinct_holds_on(hold.uuid)))
        users = (it.mps.daemon for it in others if it.mps and not it.released)
        if hold.mps and hold.mps.daemon not in users:
            self._mps.stop(hold.mps.daemon)
        # If a live holder has the place, this hold is stale, and the partition there is not its own.
        live = (it for it in others if it.uuid == hold.uuid and not (it.released or it.admin_access))
        if not any(overlap(it.slices, hold.slices) for it in live):
            HANDLERS[hold.kind].tear_down(self._gpus, self._stock.inventory, hold)
        bare = replace(hold, made=False, mps=None) if hold.changes else None
        self._ledger.amend(hold.uuid, lambda it: bare if it == hold else it)


def _client_limits(limits: Limits) -> ContainerEdits:
    """A shared daemon serves one device, which its clients number 0."""
    threads, memory = limits.thread_percentage, limits.memory_bytes
    settings = {
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": threads,
        "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": memory and f"0={memory // MEBIBYTE}M",
    }
    return ContainerEdits(
        env=tuple(f"{name}={value}" for name, value in settings.items() if value is not None)
    )
