"""Warns a pod whose container does not end up with all that it was granted.

Allocate is not told whose container it serves, and must not wait. So it leaves a note, and the node's pods
are listed afterwards: once for any number of notes, and only if something that was granted can be lost.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from core.agent.dispatcher import Dispatcher
from core.agent.overrides import VISIBLE_DEVICES, Given, overrides
from core.claims import AllocatedDevice, Ref
from core.config import ListStrategy
from core.devices import DRIVER_NAME
from core.node.injection import Injection
from core.node.ledger import Ledger
from core.pods import ContainerSpec, PodSpec
from core.ports.cluster import Claims, NodeView, Reporter
from core.ports.gpus import Gpus
from core.ports.kubelet import Assignments, UnitService
from core.problems import Code, Problem, Refusal, Unreachable
from core.records import Hold, Record
from core.units import Grant, card_of

_MOST_NOTES = 4096


class GrantLog:
    """The device-plugin service, with a note of each grant."""

    def __init__(self, service: UnitService) -> None:
        self._service = service
        self.notes = deque[tuple[str, Sequence[str], Grant]](maxlen=_MOST_NOTES)

    def prefer(
        self, resource: str, available: Sequence[str], required: Sequence[str], size: int
    ) -> Sequence[str]:
        return self._service.prefer(resource, available, required, size)

    def allocate(self, resource: str, unit_ids: Sequence[str]) -> Grant:
        grant = self._service.allocate(resource, unit_ids)
        self.notes.append((resource, unit_ids, grant))
        return grant


class GrantAudit:
    """For one thread."""

    def __init__(
        self,
        log: GrantLog,
        dispatcher: Dispatcher,
        ledger: Ledger,
        gpus: Gpus,
        kubelet: Assignments,
        claims: Claims,
        node: NodeView,
        reporter: Reporter,
    ) -> None:
        self._log = log
        self._dispatcher = dispatcher
        self._ledger = ledger
        self._simulated = not gpus.needs_nvidia_runtime
        self._kubelet = kubelet
        self._claims = claims
        self._node = node
        self._reporter = reporter
        self._by_unit: dict[str, Given] = {}
        self._by_resource: dict[str, Given] = {}
        """The latest grant of each. It stands for a pod that the kubelet does not list, or no longer does."""
        self._claims_seen: set[tuple[Ref, tuple[Ref, ...]]] = set()
        self._judged: dict[Ref, set[str]] = {}
        self._allocated: dict[Ref, list[AllocatedDevice]] = {}
        """Our devices of each claim that some container has only a part of."""
        self._is_due = False

    def audit(self) -> None:
        """Asks nobody while there is nothing new. Raises if pods cannot be listed; a repeat goes on."""
        if not (listing := self._dispatcher.listing):
            return
        claims = [record for record in self._ledger.records() if not record.is_lease and record.live_holds]
        self._read_notes(listing.injection)
        self._notice(claims)
        if self._is_due:
            self._judge(self._node.new_pods(), claims, listing.injection)
            self._is_due = False

    def _read_notes(self, injection: Injection) -> None:
        while self._log.notes:
            resource, units, grant = self._log.notes.popleft()
            given = self._by_resource[resource] = _granted(resource, units, grant, injection)
            self._by_unit |= dict.fromkeys(units, given)
            self._is_due |= given.can_be_lost

    def _notice(self, claims: Sequence[Record]) -> None:
        """A claim matters under MPS, and beside a device list that its CDI spec would void."""
        any_list = any(VISIBLE_DEVICES in given.env for given in self._by_resource.values())
        now = {(it.claim, it.pods) for it in claims if any_list or any(hold.mps for hold in it.live_holds)}
        self._is_due |= bool(now - self._claims_seen)
        self._claims_seen = now

    def _judge(self, pods: Sequence[PodSpec], claims: Sequence[Record], injection: Injection) -> None:
        self._judged = {pod.ref: self._judged.get(pod.ref, set()) for pod in pods}
        records = {(record.claim.namespace, record.claim.name): record for record in claims}
        self._allocated = {it.claim: known for it in claims if (known := self._allocated.get(it.claim))}
        units = self._units_held() if self._by_unit else {}
        for pod in pods:
            given = [list(self._given(pod.ref, it, units, records)) for it in pod.containers]
            if (sources := {each.source for some in given for each in some}) <= self._judged[pod.ref]:
                continue
            problems = [it for pair in zip(pod.containers, given, strict=True) for it in overrides(*pair)]
            if not self._simulated and any(not each.by_cdi for some in given for each in some):
                problems += self._wrong_runtime(pod, injection)
            for problem in problems:
                self._reporter.warn_pod(pod.ref, problem)
            self._judged[pod.ref] = sources

    def _units_held(self) -> dict[tuple[str, str, str], str]:
        with suppress(Unreachable):
            return {(it.namespace, it.pod, it.resource): it.unit for it in self._kubelet.assignments()}
        return {}

    def _given(
        self,
        pod: Ref,
        container: ContainerSpec,
        units: Mapping[tuple[str, str, str], str],
        records: Mapping[tuple[str, str], Record],
    ) -> Iterator[Given]:
        for resource in container.resources:
            unit = units.get((pod.namespace, pod.name, resource), "")
            if given := self._by_unit.get(unit) or self._by_resource.get(resource):
                yield given
        for name, requests in container.claims.items():
            if (record := records.get((pod.namespace, name))) and (holds := self._holds(record, requests)):
                daemons = frozenset(hold.mps.daemon for hold in holds if hold.mps)
                yield Given(f"claim {record.claim}", by_cdi=True, mps_daemons=daemons)

    def _holds(self, record: Record, requests: frozenset[str] | None) -> Sequence[Hold]:
        """Return the holds for these requests. A record names none, but keeps the allocation's order."""
        if requests is None:
            return record.live_holds
        if record.claim not in self._allocated:
            with suppress(Refusal):  # The claim has ended.
                devices = self._claims.fetch(record.claim).devices
                self._allocated[record.claim] = [it for it in devices if it.driver == DRIVER_NAME]
        pairs = zip(self._allocated.get(record.claim, ()), record.live_holds, strict=False)
        return [hold for device, hold in pairs if device.parent_request in requests]

    def _wrong_runtime(self, pod: PodSpec, injection: Injection) -> list[Problem]:
        runtime, name = injection.software.runtime, pod.runtime_class
        handler = self._node.runtime_handler(name) if name else runtime.default_handler
        if injection.reaches(handler) is not False:
            return []
        why = (
            f"its RuntimeClass {name} has the handler {handler}"
            if name
            else f"it has no RuntimeClass, so {handler} runs it"
        )
        cause = (
            f"The pod starts without the NVIDIA driver: {why}, and on this node the deviceListStrategy "
            f"{' and '.join(injection.options.list_strategies)} needs NVIDIA's container runtime"
        )
        remedy = (
            "Give the pod the runtimeClassName of NVIDIA's runtime, usually nvidia, or have the node use CDI"
        )
        return [Problem(Code.NVIDIA_RUNTIME_MISSING, cause, remedy)]


def _granted(resource: str, units: Sequence[str], grant: Grant, injection: Injection) -> Given:
    by_cdi = injection.by_cdi is True or injection.by_cdi_alone
    env = {} if by_cdi else dict(grant.env)
    if ListStrategy.VOLUME_MOUNTS in injection.options.list_strategies:
        env.pop(VISIBLE_DEVICES, None)  # NVIDIA's runtime reads the mounts first.
    # Each device has one daemon for all of its replicas.
    daemons = map(card_of, units) if "CUDA_MPS_PIPE_DIRECTORY" in grant.env else ()
    return Given(resource, env, frozenset(mount.path for mount in grant.mounts), by_cdi, frozenset(daemons))
