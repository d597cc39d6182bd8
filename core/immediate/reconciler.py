"""One round of the controller of immediate claims: it plans changes, makes them and reports on them."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from core.immediate.claims import Allocate, Change, Rewrite, WatchedClaim, Withdraw
from core.immediate.notices import idle_template
from core.immediate.planner import Planner
from core.ports.controller import ClaimTemplates, ControllerLog, ControllerReporter, ImmediateClaims
from core.problems import GpudraError, StaleObject, Unreachable

# Between rounds the watches are read, so a small round acts on fresher news of what the scheduler took.
_ROUND_SIZE = 32

Outcome = WatchedClaim | GpudraError
Spread = Callable[[Callable[[Change], Outcome], list[Change]], Iterable[Outcome]]
"""Like `map`, and perhaps on several threads."""


class ImmediateClaimReconciler:
    """It carries out the planner's changes, and gives the planner the outcome of each. For one thread."""

    def __init__(
        self,
        planner: Planner,
        claims: ImmediateClaims,
        templates: ClaimTemplates,
        reporter: ControllerReporter,
        log: ControllerLog,
    ) -> None:
        self._planner = planner
        self._claims = claims
        self._templates = templates
        self._reporter = reporter
        self._log = log

    @property
    def busy(self) -> bool:
        return self._planner.busy or bool(self._planner.new_templates or self._planner.outdated.probe)

    def take_round(self, spread: Spread, now_seconds: float | None) -> list[tuple[Change, Outcome]]:
        changes = self._planner.plan(_ROUND_SIZE, now_seconds)
        outcomes = list(zip(changes, spread(self._attempt, changes), strict=True))
        for change, outcome in outcomes:
            self._note(change, outcome)
        self._probe()
        self._send_events()
        return outcomes

    def _attempt(self, change: Change) -> Outcome:
        try:
            return self._claims.make(change)
        except GpudraError as error:
            return error

    def _note(self, change: Change, outcome: Outcome) -> None:
        if isinstance(outcome, GpudraError):
            self._planner.failed(change, None if isinstance(outcome, StaleObject) else outcome.problem)
            return
        self._planner.see(outcome)
        if isinstance(change, Allocate | Rewrite):
            self._planner.outdated.see_server(keeps=outcome.timestamped)
        if isinstance(change, Withdraw):
            self._reporter.warn_claim(change.claim.ref, (), change.why)
        elif outcome.version != change.claim.version:
            self._log.changed(change)

    def _probe(self) -> None:
        """The probe comes last in a round, so that the pods which it calls for are read before the next."""
        if claim := self._planner.outdated.probe:
            keeps = False  # Without an answer nothing is rewritten, and the server is asked again later.
            try:
                with suppress(StaleObject):
                    keeps = self._claims.server_keeps_timestamps(claim)
            except GpudraError as error:
                self._log.probe_failed(claim.ref, error)
            self._planner.outdated.see_server(keeps)

    def _send_events(self) -> None:
        for ref, problem in self._planner.notices.take(_ROUND_SIZE).items():
            self._reporter.warn_claim(ref, (), problem)
        # Events stay queued for the next round, and an outage shows in the watches.
        with suppress(Unreachable):
            if self._planner.new_templates:
                template = self._planner.new_templates.pop()
                if not self._templates.is_used(template):
                    self._reporter.warn_template(template, idle_template(template))
            self._reporter.flush()
