"""Puts many cases to the real kube-scheduler at once. Each has a Node object of its own, and no kubelet."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NAMESPACE, NODE, POD, SLICE, dig
from adapters.k8s.claims import allocated_devices
from tests.allocation.brute_force import REFUSED
from tests.allocation.cases import Case
from tests.allocation.random_claims import CLASSES, DRIVER
from tests.harness import BUSYBOX_IMAGE, wait_for

_DRA = "/apis/resource.k8s.io/v1"


@contextmanager
def real_scheduler(api):
    scheduler = RealScheduler(api)
    try:
        yield scheduler
    finally:
        scheduler.clear()


class RealScheduler:
    def __init__(self, api):
        self._api = api
        self._namespace = f"differential-{uuid.uuid4().hex[:8]}"

    def judge(self, cases):
        """Gives each case as the server stored it, with its claims' results, or None, or REFUSED."""
        self._open()
        with ThreadPoolExecutor(6) as threads:
            stored = list(threads.map(self._set_up, cases))
            self._await_caches()
            list(threads.map(self._add_pod, cases))
        verdicts = wait_for(self._verdicts, "a verdict on every pod", timeout=90, interval=1)
        claims = {claim["metadata"]["name"]: claim for claim in self._api.find(CLAIM, self._namespace)}

        def outcome(case):
            results = [allocated_devices(claims[claim["metadata"]["name"]]) for claim in case.claims]
            return results if verdicts[case.node] is True else verdicts[case.node]

        return [(case, outcome(case)) for case in stored]

    def clear(self):
        ours, at_once = f"?labelSelector=run%3D{self._namespace}", {"gracePeriodSeconds": 0}
        for path in (
            f"/api/v1/namespaces/{self._namespace}/pods",
            "/api/v1/nodes",
            f"{_DRA}/resourceslices",
            f"{_DRA}/namespaces/{self._namespace}/resourceclaims",
            f"{_DRA}/deviceclasses",
        ):
            wait_for(
                lambda path=path: self._api.call("DELETE", path + ours, at_once), f"{path} to be cleared"
            )
        wait_for(lambda: not self._api.find(CLAIM, self._namespace), "the claims to go", interval=0.5)
        self._api.delete(NAMESPACE, self._namespace)

    def _open(self):
        labels = {"resource.kubernetes.io/admin-access": "true"}
        self._api.create(NAMESPACE, {"metadata": {"name": self._namespace, "labels": labels}})
        for body in CLASSES.values():
            self._create(DEVICE_CLASS, body)
        account = f"/api/v1/namespaces/{self._namespace}/serviceaccounts/default"
        wait_for(lambda: self._api.call("GET", account), "the service account", interval=0.05)

    def _set_up(self, case):
        self._create(NODE, {"metadata": {"name": case.node}, "status": {"capacity": {"pods": "1"}}})
        return replace(
            case,
            slices=[self._create(SLICE, body) for body in case.slices],
            holders=list(map(self._allocate, case.holders)),
            claims=[self._create(CLAIM, body) for body in case.claims],
        )

    def _allocate(self, claim):
        name = self._create(CLAIM, claim)["metadata"]["name"]
        path = f"{_DRA}/namespaces/{self._namespace}/resourceclaims/{name}/status"
        return self._api.call("PATCH", path, {"status": claim["status"]})

    def _await_caches(self):
        """Watches keep their order, so a scheduler that knows the last objects made knows them all."""
        metadata, pool = {"name": "last"}, {"name": "last", "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": DRIVER, "nodeName": "last", "pool": pool, "devices": [{"name": "gpu-0"}]}
        devices = {"requests": [{"name": "a", "exactly": {"deviceClassName": "random-any"}}]}
        claim = {"metadata": metadata, "spec": {"devices": devices}}
        self._add_pod(self._set_up(Case("last", [{"metadata": metadata, "spec": spec}], [], [claim])))
        wait_for(lambda: self._api.get(POD, "last", self._namespace)["spec"].get("nodeName"), "the scheduler")

    def _add_pod(self, case):
        own_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [case.node]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [own_node]}}
        names = [claim["metadata"]["name"] for claim in case.claims]
        spec = {
            "containers": [{"name": "main", "image": BUSYBOX_IMAGE}],
            "automountServiceAccountToken": False,
            "affinity": {"nodeAffinity": required},
            "tolerations": [{"operator": "Exists"}],
            "resourceClaims": [{"name": name, "resourceClaimName": name} for name in names],
        }
        self._create(POD, {"metadata": {"name": case.node}, "spec": spec})

    def _verdicts(self):
        return {pod["metadata"]["name"]: _verdict(pod) for pod in self._api.find(POD, self._namespace)}

    def _create(self, kind, body):
        metadata = body["metadata"] | {"labels": {"run": self._namespace}}
        metadata |= {"namespace": self._namespace} if kind.namespaced else {}
        return self._api.create(kind, body | {"metadata": metadata})


def _verdict(pod):
    """Raises while there is none, and for one that is not about devices."""
    if pod["spec"].get("nodeName"):
        return True
    (condition,) = dig(pod, "status", "conditions")
    if "cannot allocate all claims" in condition["message"]:
        return None
    assert 'running "DynamicResources" filter plugin' in condition["message"], condition
    return REFUSED
