"""The controller of immediate claims, one round at a time: the same on a live cluster and an embedded one."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, POD, TAINT_RULE, Api, Conflict, Json, Kind, NotFound
from adapters.k8s.immediate.claims import mode_of
from adapters.k8s.immediate.events import ControllerEvents
from adapters.k8s.immediate.inputs import KINDS, UNSCHEDULED_POD, Inputs
from adapters.k8s.immediate.writer import ClaimWriter
from adapters.k8s.memory.store import MemoryApi
from core.allocation.allocator import Allocator
from core.immediate.claims import (
    Adopt,
    Allocate,
    Change,
    Prune,
    Release,
    Reserve,
    Rewrite,
    WatchedClaim,
    Withdraw,
)
from core.immediate.planner import Planner
from core.ports.clock import Clock
from core.problems import GpudraError, Refusal, Unreachable
from gpudra.clocks import SystemClock, VirtualClock
from gpudra.tasks import GreenletTask

_log = logging.getLogger(__name__)

# Between rounds the watches are read, so a small round acts on fresher news of what the scheduler took.
_ROUND_SIZE = 32

Outcome = WatchedClaim | GpudraError
Spread = Callable[[Callable[[Change], Outcome], list[Change]], Iterable[Outcome]]
"""Like `map`, and perhaps on several threads."""


class Controller:
    def __init__(
        self, api: Api, allocator: Allocator, node_selector: str = "", clock: Clock | None = None
    ) -> None:
        """The clock times the claims' turns. On one that stands still, every try runs to its end."""
        self.planner = Planner(allocator, clock or SystemClock(), GreenletTask)
        self.inputs = Inputs(self.planner, node_selector)
        self._writer = ClaimWriter(api, self.inputs.classes)
        self._events = ControllerEvents(api)

    @property
    def busy(self) -> bool:
        return self.planner.busy or bool(self.inputs.new_templates or self.planner.outdated.probe)

    def take_round(
        self, spread: Spread = map, now_seconds: float | None = None
    ) -> list[tuple[Change, Outcome]]:
        self.inputs.flush()
        changes = self.planner.plan(_ROUND_SIZE, now_seconds)
        outcomes = list(zip(changes, spread(self._attempt, changes), strict=True))
        for change, outcome in outcomes:
            self._note(change, outcome)
        self._probe()
        self._send_events()
        return outcomes

    def _probe(self) -> None:
        """It comes last in a round, so that the pods which its answer calls for are read before the next."""
        if claim := self.planner.outdated.probe:
            keeps = False  # Without an answer nothing is rewritten, and the server is asked again later.
            try:
                with suppress(Conflict, NotFound):
                    keeps = self._writer.server_keeps_timestamps(claim)
            except GpudraError as error:
                _log.warning(
                    "Claim %s: %s", claim.ref, error, extra={"code": error.problem.code, "claim": claim.ref}
                )
            self.planner.outdated.see_server(keeps)

    def _attempt(self, change: Change) -> Outcome:
        try:
            return self._writer.make(change)
        except GpudraError as error:
            return error

    def _note(self, change: Change, outcome: Outcome) -> None:
        if isinstance(outcome, GpudraError):
            self.planner.failed(change, None if isinstance(outcome, Conflict | NotFound) else outcome.problem)
            return
        self.planner.see(outcome)
        if isinstance(change, Allocate | Rewrite):
            self.planner.outdated.see_server(keeps=outcome.timestamped)
        ref = change.claim.ref
        if isinstance(change, Withdraw):
            self._events.warn_claim(ref, (), change.why)
        elif outcome.version != change.claim.version:
            _log.info("Claim %s: %s", ref, _describe(change), extra={"claim": ref})

    def _send_events(self) -> None:
        for ref, problem in self.planner.notices.take(_ROUND_SIZE).items():
            self._events.warn_claim(ref, (), problem)
        # Events stay queued for the next round, and an outage shows in the watches.
        with suppress(Unreachable):
            if self.inputs.new_templates:
                self._events.note_if_idle(self.inputs.new_templates.pop())
            self._events.flush()


def _describe(change: Change) -> str:
    if isinstance(change, Allocate):
        return f"allocated {', '.join(device.device for device in change.devices)} on {change.node}"
    if isinstance(change, Rewrite):
        return f"wrote its allocation again, with {', '.join(device.device for device in change.devices)}"
    done: dict[type[Change], str] = {
        Adopt: "holding the scheduler's allocation",
        Prune: "dropped finished pods",
        Reserve: "reserved for pending pods",
        Release: "released",
    }
    return done[type(change)]


class EmbeddedController:
    """It starts only once a claim or a template has the annotation, so other simulations pay nothing."""

    def __init__(self, api: MemoryApi, allocator: Allocator) -> None:
        self._api = api
        self._allocator = allocator
        self._wanted = False
        self._controller: Controller | None = None
        self._news: list[tuple[Kind, Json, bool]] = []
        for kind in CLAIM, CLAIM_TEMPLATE:
            api.observe(kind, self._look_for_annotation)

    def take_turn(self) -> None:
        if not self._wanted:
            return
        controller = self._controller = self._controller or self._start()
        controller.planner.retry()
        controller.planner.outdated.doubt()
        while self._news or controller.busy:
            news, self._news = self._news, []
            for kind, body, gone in news:
                controller.inputs.see(kind, body, gone)
                if kind is POD:
                    controller.inputs.see(UNSCHEDULED_POD, body, gone)
            controller.take_round()

    def _look_for_annotation(self, _old: Json | None, new: Json | None) -> None:
        self._wanted = self._wanted or (new is not None and mode_of(new) is not None)

    def _start(self) -> Controller:
        for kind in TAINT_RULE, *KINDS, POD:
            with suppress(Refusal):  # The release does not serve it.
                self._news += ((kind, body, False) for body in self._api.find(kind))
            self._api.observe(kind, partial(self._note_change, kind))
        # No real time, so that the order of claims does not depend on the machine.
        return Controller(self._api, self._allocator, clock=VirtualClock())

    def _note_change(self, kind: Kind, old: Json | None, new: Json | None) -> None:
        self._news.append((kind, new or old or {}, new is None))
