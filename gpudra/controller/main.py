"""All of `gpudra controller`: contends for the lease, and runs the controller for as long as it has it."""

import logging
import socket
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass

from adapters.cel.selectors import CelSelectors
from adapters.k8s.api import CLAIM, NODE, POD, TAINT_RULE, Conflict, NotFound
from adapters.k8s.client.credentials import load_credentials
from adapters.k8s.client.http import Selection
from adapters.k8s.client.informer import Informer
from adapters.k8s.client.leader_election import LeaderLease
from adapters.k8s.client.live import LiveApi, ResourceVersionExpired
from adapters.k8s.controller.inputs import KINDS, UNSCHEDULED_POD, decode_watched
from adapters.k8s.controller.writer import ClaimWriter
from adapters.metrics.controller import ControllerMetrics
from adapters.metrics.server import HttpEndpoint, probe_page
from core.concurrency import Trigger, Triggers
from core.controller.events import unreadable_rules
from core.controller.reconciler import ClaimPlanner, Outcome
from core.errors import BadInput, Code, GpudraError, Problem, Refusal, StaleObject, Unreachable, bug
from core.model.immediate_claim import ClaimChange, ReleaseClaim, WatchedClaim
from core.scheduling.allocator.allocator import Allocator
from gpudra.controller.rounds import Controller
from gpudra.runner.loop import Loop
from gpudra.runner.threaded import ThreadedRunner, within
from gpudra.runtime import SystemClock

# MERGED: All of `gpudra controller`: contends for the lease, and runs the controller for as long as it has it.


_log = logging.getLogger(__name__)

# A write waits for etcd's disk, so several are made at once.
_WRITERS = 8
_IDLE_SECONDS = 0.5
_RETRY_SECONDS = 5
_PROBE_SECONDS = 30
_REMINDER_SECONDS = 1800  # An Event is kept for an hour.
_STUCK_SECONDS = 600
_FAREWELL_SECONDS = 5
# A pod that finishes leaves this selection, so its metadata says all that is needed.
_LIVING_PODS = Selection(fields="status.phase!=Succeeded,status.phase!=Failed", metadata_only=True)
_UNSCHEDULED_PODS = Selection(fields="spec.nodeName=")


@dataclass(frozen=True)
class ControllerSettings:
    kubeconfig: str | None
    node_selector: str
    lease_namespace: str
    lease_seconds: int
    http_endpoint: str | None
    metrics_path: str

    @property
    def renewal_seconds(self) -> float:
        return self.lease_seconds / 5

    def lease(self, api: LiveApi) -> LeaderLease:
        identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        # The leader trusts its lease for two thirds of its length, which must outlast a silent connection.
        api = api.with_deadline(max(1, self.lease_seconds / 3))
        return LeaderLease(api, self.lease_namespace, identity, self.lease_seconds, SystemClock())


class ControllerProgram:
    def __init__(self, settings: ControllerSettings) -> None:
        """Raises what no retry could fix."""
        self._settings = settings
        self._api = LiveApi(load_credentials(settings.kubeconfig), patience_seconds=settings.renewal_seconds)
        self._nodes = Selection(labels=settings.node_selector)
        self._check_selector()
        self._lease = settings.lease(self._api)
        self._metrics = ControllerMetrics(lambda: self._lease.held)
        self._writers = ThreadPoolExecutor(_WRITERS, "write")
        self._stopping = False
        self._last_round: float | None = None
        self._triggers = Triggers()
        self._runner = ThreadedRunner(self._triggers, _FAREWELL_SECONDS)
        self._election = Loop("hold an election", self._contend, settings.renewal_seconds)
        self._term = Loop("allocate immediate claims", self._serve_term, _IDLE_SECONDS, {Trigger.LEADER})

    def start(self) -> None:
        if endpoint := self._settings.http_endpoint:
            pages = {"/healthz": probe_page(self._why_dead), "/readyz": probe_page(self._why_not_ready)}
            HttpEndpoint(endpoint, {**pages, self._settings.metrics_path: self._metrics.page}).start()
        self._runner.start([self._election, self._term])

    def stop(self) -> None:
        self._stopping = True
        self._runner.stop()
        within(_FAREWELL_SECONDS, self._lease.hand_over)

    @property
    def _leading(self) -> bool:
        return self._lease.held and not self._stopping

    def _contend(self) -> None:
        before = self._lease.holder
        self._lease.contend()
        if self._lease.holder != before:
            _log.info(
                "%s: %s has the lease", "Leading" if self._lease.held else "Standing by", self._lease.holder
            )
            self._triggers.fire(Trigger.LEADER)

    def _serve_term(self) -> None:
        """Each term starts from fresh lists, so it owes nothing to a former term or a broken watch."""
        if not self._leading:
            return
        controller = Controller(self._api, Allocator(CelSelectors()), self._settings.node_selector)
        try:
            with closing(Informer(self._api, controller.inputs.see)) as watches:
                watch_rules(watches, controller.planner)
                for kind in KINDS:
                    watches.add(kind, self._nodes if kind is NODE else Selection())
                _log.info("Watching for immediate claims")
                self._take_rounds(controller, watches)
        except ResourceVersionExpired as error:
            _log.info("Reading the cluster again: %s", error)
        finally:
            self._last_round = None
            self._metrics.set_claims(held=0, waiting=0)

    def _take_rounds(self, controller: Controller, watches: Informer) -> None:
        planner = controller.planner
        chores = (
            _every(_RETRY_SECONDS, planner.retry),
            _every(_RETRY_SECONDS, lambda: watch_rules_if_reachable(watches, planner)),
            _every(_PROBE_SECONDS, planner.outdated.doubt),
            _every(_REMINDER_SECONDS, planner.remind),
        )
        while self._leading:
            self._last_round = time.monotonic()
            if planner.needs_pods and POD not in watches.kinds:
                watches.add(POD, _LIVING_PODS)
            if planner.outdated.to_mend and UNSCHEDULED_POD not in watches.kinds:
                watches.add(UNSCHEDULED_POD, _UNSCHEDULED_PODS)
            for change, outcome in controller.take_round(self._write_while_leading, self._last_round):
                self._metrics.count(change, _result_of(outcome))
            self._metrics.set_claims(len(planner.held), len(planner.waiting))
            for chore in chores:
                chore()
            watches.deliver(0 if controller.busy else _IDLE_SECONDS)

    def _write_while_leading(
        self, write: Callable[[ClaimChange], Outcome], changes: list[ClaimChange]
    ) -> Iterable[Outcome]:
        deposed = Conflict("This controller no longer leads")
        return self._writers.map(lambda change: write(change) if self._leading else deposed, changes)

    def _check_selector(self) -> None:
        """The API server is the judge of its syntax."""
        try:
            with suppress(Unreachable):
                if labels := self._nodes.labels:
                    next(self._api.pages(NODE, Selection(labels=labels, metadata_only=True)))
        except Refusal as error:
            cause = f"--node-selector is not a label selector. {error.problem.cause}"
            raise BadInput(Code.BAD_FLAG, cause, "Write it as for `kubectl get nodes --selector`") from error

    def _why_dead(self) -> Problem | None:
        if (since := self._last_round) and time.monotonic() - since > _STUCK_SECONDS:
            return bug(TimeoutError(f"one round has taken over {_STUCK_SECONDS} s"))
        if (election := self._runner.task_of(self._election)) and election.is_stalled(_STUCK_SECONDS):
            return bug(TimeoutError(f"it has been trying to hold an election for over {_STUCK_SECONDS} s"))
        return None

    def _why_not_ready(self) -> Problem | None:
        """One that stands by is ready, or a rolling update would wait for it for ever."""
        election, term = map(self._runner.task_of, (self._election, self._term))
        if election and term and election.has_run:
            return election.problem or (None if self._last_round else term.problem)
        return Problem(Code.STARTING, "The controller is starting", "Wait a moment")


def watch_rules(watches: Informer, planner: ClaimPlanner) -> None:
    """Begin to follow DeviceTaintRules if they are served by now. If that is forbidden, allocate nothing."""
    if TAINT_RULE in watches.kinds:
        return
    why = None
    try:
        watches.add(TAINT_RULE, Selection())
    except GpudraError as error:
        if error.problem.code is Code.API_FORBIDDEN:
            why = unreadable_rules(error.problem)
        elif error.problem.code is not Code.DRA_NOT_SERVED:
            raise
    if why and why != planner.node_cache.halted:
        _log.warning("%s", why, extra={"code": why.code})
    planner.halt(why)


def watch_rules_if_reachable(watches: Informer, planner: ClaimPlanner) -> None:
    """One failed question is no reason to read the whole cluster again, as it is soon repeated."""
    with suppress(Unreachable):
        watch_rules(watches, planner)


def _result_of(outcome: Outcome) -> str:
    if isinstance(outcome, StaleObject):
        return "stale"
    return outcome.problem.code if isinstance(outcome, GpudraError) else "ok"


def _every(seconds: float, chore: Callable[[], None]) -> Callable[[], None]:
    due = time.monotonic() + seconds

    def if_due() -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + seconds
            chore()

    return if_due


# MERGED: `gpudra controller --release-claims`: leaves no claim that only a controller could free.


_MOST_PASSES = 10
# A controller that is being uninstalled may renew its lease a few more times.
_PATIENCE_LEASES = 3


def release_claims(settings: ControllerSettings) -> None:
    with closing(LiveApi(load_credentials(settings.kubeconfig))) as api:
        lease, writer = settings.lease(api), ClaimWriter(api, classes={})
        _take(lease, settings)
        for _ in range(_MOST_PASSES):
            if not (claims := _marked(api)):
                lease.delete()
                return
            for claim in claims:
                if not lease.held:
                    _take(lease, settings)
                _release(writer, claim)
    cause = f"{len(claims)} claims could not be released, such as {claims[0].name}"
    raise Refusal(Code.API_REFUSED, cause, "Fix what the log names, and run this again")


def _take(lease: LeaderLease, settings: ControllerSettings) -> None:
    """A controller that still ran would hold every claim again."""
    deadline = time.monotonic() + _PATIENCE_LEASES * settings.lease_seconds
    while time.monotonic() < deadline:
        lease.contend()
        if lease.held:
            return
        time.sleep(settings.renewal_seconds / 4)
    cause = f"The controller {lease.holder} is still running, and would hold the claims again"
    raise Refusal(Code.CONTROLLER_RUNNING, cause, "Stop it first")


def _marked(api: LiveApi) -> list[WatchedClaim]:
    return [claim for claim in map(decode_watched, api.find(CLAIM)) if claim.marked]


def _release(writer: ClaimWriter, claim: WatchedClaim) -> None:
    """One that fails is met again in the next pass, and holds up no other."""
    try:
        with suppress(Conflict, NotFound):
            writer.make(ReleaseClaim(claim))
            _log.info("Claim %s: released", claim.ref, extra={"claim": claim.ref})
    except GpudraError as error:
        _log.warning("Claim %s: %s", claim.ref, error, extra={"code": error.problem.code, "claim": claim.ref})
