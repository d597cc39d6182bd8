"""Prepare and unprepare: the two things that the kubelet asks of a DRA driver."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from core.cards import Driver
from core.claims import Claim, PreparedDevice, Ref
from core.edits import ONLY_THESE_CARDS, ContainerEdits
from core.inventory import Gpu
from core.ledger import Ledger
from core.locks import NamedLocks
from core.plan import Step, plan_claim, require_free
from core.policy import PolicyKeeper
from core.ports.cluster import Claims, Reporter
from core.ports.gpus import Gpus
from core.ports.node import CdiSpecs
from core.problems import Code, GpudraError, Problem, Refusal
from core.records import Hold, Record
from core.report import Door
from core.stock import Stock
from core.tuner import Tuner

_STRICT_CODES = (Code.TIME_SLICE_UNSUPPORTED, Code.TUNING_FAILED)


class Preparer:
    """Both calls can be repeated, from any thread, and after a crash at any point."""

    def __init__(
        self,
        node_name: str,
        strict_tuning: bool,
        claims: Claims,
        stock: Stock,
        ledger: Ledger,
        policies: PolicyKeeper,
        tuner: Tuner,
        gpus: Gpus,
        cdi: CdiSpecs,
        reporter: Reporter,
    ) -> None:
        self._node_name = node_name
        self._strict_tuning = strict_tuning
        self._claims = claims
        self._stock = stock
        self._ledger = ledger
        self._policies = policies
        self._tuner = tuner
        self._gpus = gpus
        self._cdi = cdi
        self._reporter = reporter
        self._claim_locks = NamedLocks()

    def prepare(self, ref: Ref) -> list[PreparedDevice]:
        """A repeat checks the cards and writes the spec again: a record proves nothing about either."""
        with self._claim_locks.hold([ref.uid]):
            claim = self._claims.fetch(ref)
            try:
                return self._prepare(claim)
            except GpudraError as error:
                self._reporter.warn_claim(ref, claim.pods, error.problem)
                raise

    def unprepare(self, uid: str) -> None:
        """Needs neither the API server nor the GPU driver, so that a pod can always end."""
        with self._claim_locks.hold([uid]), self._ledger.locking(self._cards_of(uid)):
            self._release(uid)

    def rewire(self, uid: str) -> None:
        """Bring a prepared claim's spec up to date, for those of its containers that restart."""
        with self._claim_locks.hold([uid]):
            if (record := self._ledger.get(uid)) and record.live_holds and not record.is_lease:
                inventory = self._stock.inventory
                gpus = [inventory.gpu_named(hold.device) for hold in record.live_holds]
                self._cdi.write(uid, *self._edits(inventory.working_driver(), gpus))

    def _prepare(self, claim: Claim) -> list[PreparedDevice]:
        uid, inventory = claim.ref.uid, self._stock.inventory
        steps = plan_claim(claim, inventory, self._node_name)
        if not steps:
            return []
        edits = self._edits(inventory.working_driver(), [step.gpu for step in steps])
        with self._ledger.locking([*self._cards_of(uid), *(step.gpu.card.uuid for step in steps)]):
            earlier = self._ledger.get(uid)
            self._ledger.put(self._intent(claim, steps, earlier))
            try:
                self._tune(claim, steps)
                cdi_ids = self._cdi.write(uid, *edits)
            except GpudraError:
                # A claim that was prepared before may have containers running, so it keeps its cards.
                if not (earlier and earlier.live_holds):
                    with suppress(GpudraError):
                        self._release(uid)
                raise
        return [
            PreparedDevice(device.parent_request, device.pool, device.device, cdi_ids[name], device.share_id)
            for device, name in ((step.allocated, step.gpu.name) for step in steps)
        ]

    def _intent(self, claim: Claim, steps: Sequence[Step], earlier: Record | None) -> Record:
        for step in steps:
            require_free(step, claim.ref, self._ledger.holds_on(step.gpu.card.uuid))
            if not earlier and self._policies.door_of(step.gpu.card) is Door.NONE:
                cause = f"{step.gpu.card} has been excluded by the node's config"
                raise Refusal(
                    Code.GPU_NOT_OFFERED, cause, "Delete the pod and its claim, to get another card"
                )
        holds = [
            Hold(
                step.gpu.name,
                step.gpu.card.uuid,
                step.allocated.admin_access,
                tuple(self._tuner.intend(step.gpu, setting) for setting in step.settings),
                shared=step.allocated.shared,
            )
            for step in steps
        ]
        # A claim that was allocated afresh may still owe its former cards their settings.
        owed = earlier.released().holds if earlier else ()
        kept = {(hold.uuid, hold.changes) for hold in holds}
        return Record(claim.ref, (*holds, *(h for h in owed if (h.uuid, h.changes) not in kept)), claim.pods)

    def _tune(self, claim: Claim, steps: Sequence[Step]) -> None:
        problems = [warning for step in steps for warning in step.warnings]
        for step in steps:
            if not step.allocated.admin_access:
                problems += self._tuner.converge(step.gpu)
        if self._strict_tuning and (fatal := [p for p in problems if p.code in _STRICT_CODES]):
            raise Refusal(fatal[0].code, f"{fatal[0].cause}, and --strict-tuning is on", fatal[0].remedy)
        for problem in problems:
            self._reporter.warn_claim(claim.ref, claim.pods, problem)

    def _release(self, uid: str) -> None:
        self._cdi.delete(uid)
        if record := self._ledger.get(uid):
            self._ledger.put(record.released())
            for hold in record.released().holds:
                for problem in self._put_back(hold):
                    cause = f"{hold.device} keeps a setting of claim {record.claim} for now: {problem.cause}"
                    remedy = "gpudra puts it back as soon as the card answers"
                    self._reporter.warn_node(Problem(Code.TUNING_NOT_RESTORED, cause, remedy))

    def _put_back(self, hold: Hold) -> list[Problem]:
        try:
            return self._tuner.converge(self._stock.inventory.gpu_named(hold.device))
        except GpudraError as error:
            return [error.problem]

    def _cards_of(self, uid: str) -> list[str]:
        record = self._ledger.get(uid)
        return [hold.uuid for hold in record.holds] if record else []

    def _edits(
        self, driver: Driver, gpus: Iterable[Gpu]
    ) -> tuple[ContainerEdits, Mapping[str, ContainerEdits]]:
        common = self._gpus.driver_edits(driver) + ONLY_THESE_CARDS
        return common, {gpu.name: self._gpus.card_edits(gpu.card) for gpu in gpus}
