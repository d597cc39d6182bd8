"""Admits pods and claims against ResourceQuotas.

A real API server never stores what a quota refuses. Here a refused pod stays, Pending, so that the report can
show it, and it is admitted as soon as there is room, as its controller would create it again.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from adapters.k8s.api import CLAIM, POD, QUOTA, Json, Kind, dig, ref_of
from adapters.k8s.codecs.claims import claim_names
from adapters.k8s.codecs.pods import EXTENDED_CLAIM_ANNOTATION, is_allocated
from adapters.k8s.memory.api_server import MemoryApi, merge
from adapters.k8s.memory.control_plane import stored
from adapters.k8s.memory.quota_ledger import QuotaLedger, scopes_of
from adapters.k8s.memory.quota_usage import Usage, amounts, claim_usage, pod_usage
from adapters.k8s.memory.recorded import is_recorded
from adapters.k8s.memory.workloads import has_failed, is_terminating, owner_uid, set_status
from core.errors import Problem, refusal
from core.scheduling.filter.extended_resources import ExtendedResourceClaim

_Name = tuple[str, str]
"""A name is a namespace, and the name of an object in it."""


class Quotas:
    """This class stands in for the quota controller and the admission plugin. With no quota, it is idle."""

    def __init__(self, store: MemoryApi, refused_pods: Mapping[str, Problem]) -> None:
        """`refused_pods` has by UID the pods that earlier admission plugins refused. They are held too."""
        self._store = store
        self._refused_pods = refused_pods
        self._ledgers: dict[str, list[QuotaLedger]] = {}
        self._seen_revision = 0
        """An object that was written before this revision predates any new quota, which cannot refuse it."""
        self._admitted: dict[str, Usage] = {}
        self._held: set[str] = set()
        """These pods are refused, or have a claim that is. Objects are named by UID."""
        self._own_nodes: dict[str, str] = {}
        self._recorded: defaultdict[str, list[tuple[Kind, Json]]] = defaultdict(list)
        self._refused_claims: dict[_Name, tuple[Json, Problem]] = {}
        """These claims of the manifests were refused, and are not in the cluster."""

    def add_recorded(self, kind: Kind, body: Json) -> None:
        """Take note of an object of a copied fleet, which may use up quota or be one."""
        if kind in (POD, CLAIM, QUOTA):
            self._recorded[ref_of(body).namespace].append((kind, body))

    def governs(self, pod: Json) -> bool:
        """A copied pod that is started again is not charged: the fleet's own use includes it."""
        return pod["metadata"]["namespace"] in self._ledgers and not is_recorded(pod)

    def holds(self, pod: Json) -> bool:
        return pod["metadata"]["uid"] in self._held

    def hand_over(self, old: Json, new: Json) -> None:
        """Give a replacement the quota of the pod or claim that it replaces, ahead of any that waits."""
        if (usage := self._admitted.get(ref_of(old).uid)) is not None:
            self._admitted[ref_of(new).uid] = usage

    def refused_claims(self) -> list[tuple[Json, Problem]]:
        return list(self._refused_claims.values())

    def run(self) -> None:
        """Judge the new claims, and then the new and the held pods, in the order of their creation."""
        if self._open_ledgers():
            pods, own_claims = self._judge_claims()
            for uid, pod in pods.items():
                is_due = uid in own_claims or uid in self._held or uid not in self._admitted
                if is_due and not is_terminating(pod):
                    self._settle(pod, self._why_held(pod, own_claims.get(uid, ())))
        self._seen_revision = self._store.revision

    def admit_claims(self) -> None:
        """Judge the claims that were just applied, before any controller can allocate one."""
        if self._open_ledgers():
            self._judge_claims()

    def charge_limits(self, pod: Json, limits: ExtendedResourceClaim | None, sign: int = 1) -> None:
        """Charge the claim that the scheduler makes for a pod's limits, or raise Refusal. -1 refunds it."""
        if limits and self.governs(pod):
            asked = (each for request in limits.claim_spec.requests for each in request.alternatives)
            requests = ({"name": "", "deviceClassName": it.device_class, "count": it.count} for it in asked)
            usage, namespace = claim_usage(requests, self._store, pod), ref_of(pod).namespace
            if sign > 0 and (why := self._refusal(namespace, "the claim for the pod's limits", usage)):
                raise refusal(why)
            self._charge(namespace, usage, sign=sign)

    @contextmanager
    def charging_limits(self, pod: Json, limits: ExtendedResourceClaim | None) -> Iterator[None]:
        self.charge_limits(pod, limits)
        try:
            yield
        finally:
            self.charge_limits(pod, limits, -1)

    def _open_ledgers(self) -> bool:
        """Begin each quota's account afresh. Return whether there is a quota, or a pod that is refused."""
        self._ledgers = {}
        for body in self._store.find(QUOTA):
            self._ledgers.setdefault(ref_of(body).namespace, []).append(self._new_ledger(body))
        return bool(self._ledgers or self._held or self._refused_pods)

    def _judge_claims(self) -> tuple[dict[str, Json], dict[str, list[Json]]]:
        """Charge what is not new, and judge the new claims that no pod owns.

        Return the pods that quotas bear on, and the new claims of each, by the pod's UID.
        """
        pods = {
            uid: it
            for it in self._store.find(POD)
            if (uid := it["metadata"]["uid"]) in self._refused_pods or self.governs(it) or self.holds(it)
        }
        for uid, pod in pods.items():
            if not self._is_new(pod):
                usage = None if has_failed(pod) else self._admitted.get(uid)
                self._admit(pod, usage or pod_usage(pod), pod)
        own_claims = defaultdict(list)
        claims = (it for it in stored(self._store, CLAIM) if self.governs(it) and not is_recorded(it))
        for claim in sorted(claims, key=self._is_new):
            uid, owner = ref_of(claim).uid, owner_uid(claim)
            if not self._is_new(claim):
                self._admit(claim, self._admitted.get(uid) or self._claim_usage(claim, pods.get(owner or "")))
            elif owner:
                own_claims[owner].append(claim)
            else:
                self._judge_claim(claim)
        return pods, own_claims

    def _is_new(self, body: Json) -> bool:
        uid = body["metadata"]["uid"]
        if uid in self._admitted:
            return False
        if uid in self._held or owner_uid(body) in self._held:
            return True
        has_begun = dig(body, "status", "phase") or is_allocated(body)
        return not has_begun and int(body["metadata"]["resourceVersion"]) > self._seen_revision

    def _judge_claim(self, claim: Json) -> None:
        ref = ref_of(claim)
        self._refused_claims.pop((ref.namespace, ref.name), None)
        if why := self._try_to_admit(claim, f"claim {ref.name}", self._claim_usage(claim)):
            self._refused_claims[ref.namespace, ref.name] = claim, why
            self._store.delete(CLAIM, ref.name, ref.namespace)

    def _why_held(self, pod: Json, new_claims: Iterable[Json]) -> Problem | None:
        """Admit the pod and then its claims from templates, and return the first refusal."""
        ref = ref_of(pod)
        if why := self._refused_pods.get(ref.uid):
            return why
        if ref.uid not in self._admitted and (why := self._try_to_admit(pod, "the pod", pod_usage(pod), pod)):
            return why
        refusals = [self._try_to_admit(it, "the pod's claim", self._claim_usage(it)) for it in new_claims]
        for name in claim_names(pod).values() if self._refused_claims else ():
            if not self._store.lookup(CLAIM, name, ref.namespace):
                refusals.append(self._refused_claims.get((ref.namespace, name), (None, None))[1])
        return next(filter(None, refusals), None)

    def _settle(self, pod: Json, why: Problem | None) -> None:
        """Hold the pod or let it go. A refused pod that names its node is kept from that node's kubelet.

        One that only has a refused claim stays on its node, and its status is left to the kubelet.
        """
        uid, node = ref_of(pod).uid, pod["spec"].get("nodeName")
        if why:
            if node and uid not in self._admitted:
                pod = self._recreate(pod, None)
                self._own_nodes[ref_of(pod).uid] = node
            self._held.add(ref_of(pod).uid)
            if not pod["spec"].get("nodeName"):
                set_status(self._store, pod, "Pending", why)
        elif uid in self._held:
            self._held.remove(uid)
            if own_node := self._own_nodes.pop(uid, None):
                self._admitted[ref_of(self._recreate(pod, own_node)).uid] = self._admitted[uid]
            elif not node:
                set_status(self._store, pod, "Pending")

    def _recreate(self, pod: Json, node: str | None) -> Json:
        self._store.delete(POD, ref_of(pod).name, ref_of(pod).namespace)
        return self._store.create(POD, merge(pod, {"spec": {"nodeName": node}, "status": None}))

    def _try_to_admit(
        self, body: Json, subject: str, usage: Usage, pod: Json | None = None
    ) -> Problem | None:
        if not (why := self._refusal(ref_of(body).namespace, subject, usage, pod)):
            self._admit(body, usage, pod)
        return why

    def _admit(self, body: Json, usage: Usage, pod: Json | None = None) -> None:
        self._admitted[body["metadata"]["uid"]] = usage
        self._charge(body["metadata"]["namespace"], usage, pod)

    def _refusal(self, namespace: str, subject: str, usage: Usage, pod: Json | None = None) -> Problem | None:
        ledgers = (ledger for ledger in self._ledgers.get(namespace, ()) if ledger.covers(pod))
        return next(filter(None, (ledger.refusal(subject, usage, pod) for ledger in ledgers)), None)

    def _charge(self, namespace: str, usage: Usage, pod: Json | None = None, sign: int = 1) -> None:
        for ledger in self._ledgers.get(namespace, ()):
            if ledger.covers(pod):
                ledger.charge(usage, sign)

    def _claim_usage(self, claim: Json, owner: Json | None = None) -> Usage:
        is_for_limits = dig(claim, "metadata", "annotations", EXTENDED_CLAIM_ANNOTATION) == "true"
        requests = dig(claim, "spec", "devices", "requests") or ()
        return claim_usage(requests, self._store, owner if is_for_limits else None)

    def _new_ledger(self, quota: Json) -> QuotaLedger:
        """Begin with what a copied fleet uses: the figures of its own quota, or else those of its objects."""
        ledger, objects = QuotaLedger(quota), self._recorded.get(ref_of(quota).namespace, ())
        reported: Usage = {}
        for body in (body for kind, body in objects if kind is QUOTA):
            if (ref_of(body).name, scopes_of(body)) == (ledger.name, ledger.scopes):
                reported = amounts(dig(body, "status", "used"))
        if not reported.keys() >= ledger.hard.keys():
            pods = {ref_of(body).uid: body for kind, body in objects if kind is POD}
            for kind, body in objects:
                if kind is POD and ledger.covers(body):
                    ledger.charge(pod_usage(body))
                elif kind is CLAIM and ledger.covers(None):
                    ledger.charge(self._claim_usage(body, pods.get(owner_uid(body) or "")))
        ledger.used = Counter({**ledger.used, **reported})
        return ledger
