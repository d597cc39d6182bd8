"""Builds the controller of immediate claims, which is the same on a live cluster and an embedded one."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from greenlet import getcurrent, greenlet

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, POD, TAINT_RULE, Api, Json, Kind
from adapters.k8s.controller.inputs import KINDS, UNSCHEDULED_POD, PlannerInputs, mode_of
from adapters.k8s.controller.writer import ApiClaimTemplates, ClaimWriter, ControllerEvents
from adapters.k8s.memory.api_server import MemoryApi
from core.controller.reconciler import ChangeMapper, ClaimPlanner, ImmediateClaimReconciler, Outcome
from core.errors import GpudraError, Refusal
from core.model.claim import ObjectRef
from core.model.immediate_claim import (
    AdoptAllocation,
    AllocateClaim,
    ClaimChange,
    PruneConsumers,
    ReleaseClaim,
    ReserveForPods,
    RewriteAllocation,
)
from core.ports.clock import Clock
from core.scheduling.allocator.allocator import Allocator
from gpudra.runtime import SystemClock, VirtualClock

_log = logging.getLogger(__name__)


class _GreenletTask:
    """Runs a `PausableTask` on a greenlet, which lets a search pause at any depth."""

    def __init__(self, work: Callable[[Callable[[], None]], None]) -> None:
        self._greenlet = greenlet(lambda: work(_pause))

    def resume(self) -> bool:
        self._greenlet.parent = getcurrent()
        self._greenlet.switch()
        return self._greenlet.dead

    def cancel(self) -> None:
        if self._greenlet:
            self._greenlet.parent = getcurrent()
            self._greenlet.throw()


def _pause() -> None:
    if parent := getcurrent().parent:
        parent.switch()


class Controller:
    """Connects the planner to one API server, and runs its rounds.

    The clock times the claims' turns. On one that stands still, every try runs to its end.
    """

    def __init__(
        self, api: Api, allocator: Allocator, node_selector: str = "", clock: Clock | None = None
    ) -> None:
        self.planner = ClaimPlanner(allocator, clock or SystemClock(), _GreenletTask)
        self.inputs = PlannerInputs(self.planner, node_selector)
        writer = ClaimWriter(api, self.inputs.classes)
        self._reconciler = ImmediateClaimReconciler(
            self.planner, writer, ApiClaimTemplates(api), ControllerEvents(api), _ChangeLog()
        )

    @property
    def busy(self) -> bool:
        return self._reconciler.busy

    def run_round(
        self, map_changes: ChangeMapper = map, now_seconds: float | None = None
    ) -> list[tuple[ClaimChange, Outcome]]:
        self.inputs.flush()
        return self._reconciler.run_round(map_changes, now_seconds)


class _ChangeLog:
    def changed(self, change: ClaimChange) -> None:
        _log.info("Claim %s: %s", change.claim.ref, _describe(change), extra={"claim": change.claim.ref})

    def probe_failed(self, claim: ObjectRef, error: GpudraError) -> None:
        _log.warning("Claim %s: %s", claim, error, extra={"code": error.problem.code, "claim": claim})


def _describe(change: ClaimChange) -> str:
    if isinstance(change, AllocateClaim):
        return f"allocated {', '.join(device.device for device in change.devices)} on {change.node}"
    if isinstance(change, RewriteAllocation):
        return f"wrote its allocation again, with {', '.join(device.device for device in change.devices)}"
    done: dict[type[ClaimChange], str] = {
        AdoptAllocation: "holding the scheduler's allocation",
        PruneConsumers: "dropped finished pods",
        ReserveForPods: "reserved for pending pods",
        ReleaseClaim: "released",
    }
    return done[type(change)]


class EmbeddedController:
    """Runs the controller inside a simulated cluster.

    It starts only once a claim or a template has the annotation, so other simulations pay nothing.
    """

    def __init__(self, api: MemoryApi, allocator: Allocator) -> None:
        self._api = api
        self._allocator = allocator
        self._wanted = False
        self._controller: Controller | None = None
        self._changes: list[tuple[Kind, Json, bool]] = []
        for kind in CLAIM, CLAIM_TEMPLATE:
            api.observe(kind, self._look_for_annotation)

    def take_turn(self) -> None:
        if not self._wanted:
            return
        controller = self._controller = self._controller or self._start()
        controller.planner.retry()
        controller.planner.outdated.recheck()
        while self._changes or controller.busy:
            changes, self._changes = self._changes, []
            for kind, body, gone in changes:
                controller.inputs.see(kind, body, gone)
                if kind is POD:
                    controller.inputs.see(UNSCHEDULED_POD, body, gone)
            controller.run_round()

    def _look_for_annotation(self, _old: Json | None, new: Json | None) -> None:
        self._wanted = self._wanted or (new is not None and mode_of(new) is not None)

    def _start(self) -> Controller:
        for kind in TAINT_RULE, *KINDS, POD:
            with suppress(Refusal):  # The release does not serve it.
                self._changes += ((kind, body, False) for body in self._api.find(kind))
            self._api.observe(kind, partial(self._note_change, kind))
        # No real time, so that the order of claims does not depend on the machine.
        return Controller(self._api, self._allocator, clock=VirtualClock())

    def _note_change(self, kind: Kind, old: Json | None, new: Json | None) -> None:
        self._changes.append((kind, new or old or {}, new is None))
