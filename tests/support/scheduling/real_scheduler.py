"""Puts many cases to the real kube-scheduler at once. Each has a Node object of its own, and no kubelet."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NAMESPACE, NODE, POD, SLICE, dig
from adapters.k8s.client.credentials import load_credentials
from adapters.k8s.client.live import LiveApi
from adapters.k8s.codecs.claims import allocated_devices
from tests.support.cluster import BUSYBOX_IMAGE, wait_for
from tests.support.scheduling.brute_force import REFUSED
from tests.support.scheduling.cases import Case
from tests.support.scheduling.random_claims import CLASSES, DRIVER

_DRA = "/apis/resource.k8s.io/v1"
_AT_ONCE = {"gracePeriodSeconds": 0}


@contextmanager
def real_scheduler(node, classes=()):
    """It knows the classes of the random claims, and these."""
    with closing(LiveApi(load_credentials(str(node.kubeconfig)))) as api:
        scheduler = RealScheduler(api, node)
        try:
            scheduler.open([*CLASSES.values(), *classes])
            yield scheduler
        finally:
            scheduler.clear()
    node.require_controllers()


class RealScheduler:
    def __init__(self, api, node):
        self.api, self._node = api, node
        self.namespace = f"differential-{uuid.uuid4().hex[:8]}"

    def open(self, classes):
        labels = {"resource.kubernetes.io/admin-access": "true"}
        self.api.create(NAMESPACE, {"metadata": {"name": self.namespace, "labels": labels}})
        for body in classes:
            self.create(DEVICE_CLASS, body)
        account = f"/api/v1/namespaces/{self.namespace}/serviceaccounts/default"
        wait_for(lambda: self.api.call("GET", account), "the service account", interval=0.05)

    def judge(self, cases):
        """Gives each case as the server stored it, with the scheduler's answer."""
        with ThreadPoolExecutor(6) as threads:
            stored = list(threads.map(self._set_up, cases))
        self.await_caches()
        return [(case, answer) for case, answer, _ in self.place(stored)]

    def add_node(self, name):
        status = {"capacity": {"pods": "100"}, "nodeInfo": {"kubeletVersion": f"v{self._node.version}"}}
        self.create(NODE, {"metadata": {"name": name}, "status": status})

    def await_caches(self):
        """Watches keep their order, so a scheduler that knows the last objects made knows them all."""
        metadata, pool = {"name": "last"}, {"name": "last", "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": DRIVER, "nodeName": "last", "pool": pool, "devices": [{"name": "gpu-0"}]}
        devices = {"requests": [{"name": "a", "exactly": {"deviceClassName": "random-any"}}]}
        claim = {"metadata": metadata, "spec": {"devices": devices}}
        self._add_pod(self._set_up(Case("last", [{"metadata": metadata, "spec": spec}], [], [claim])))
        wait_for(lambda: self._verdicts()["last"] is True, "the scheduler")

    def add_claims(self, case):
        return replace(case, claims=[self.create(CLAIM, body) for body in case.claims])

    def place(self, cases):
        """Adds a pod for each stored case, and gives the case, the answer and the claims as they are then."""
        with ThreadPoolExecutor(6) as threads:
            list(threads.map(self._add_pod, cases))
        verdicts = wait_for(self._verdicts, "a verdict on every pod", timeout=180, interval=0.5)
        claims = {claim["metadata"]["name"]: claim for claim in self.api.find(CLAIM, self.namespace)}

        def outcome(case):
            own, verdict = [claims[it["metadata"]["name"]] for it in case.claims], verdicts[_pod_name(case)]
            return case, list(map(allocated_devices, own)) if verdict is True else verdict, own

        return list(map(outcome, cases))

    def remove_waiting_pods(self):
        self._delete_ours(f"/api/v1/namespaces/{self.namespace}/pods", "&fieldSelector=spec.nodeName%3D")

    def clear(self):
        for path in (
            f"/api/v1/namespaces/{self.namespace}/pods",
            "/api/v1/nodes",
            f"{_DRA}/resourceslices",
            f"{_DRA}/namespaces/{self.namespace}/resourceclaims",
            f"{_DRA}/deviceclasses",
        ):
            self._delete_ours(path)
        wait_for(lambda: not self.api.find(CLAIM, self.namespace), "the claims to go", interval=0.5)
        self.api.delete(NAMESPACE, self.namespace)

    def _delete_ours(self, path, more=""):
        query = f"?labelSelector=run%3D{self.namespace}{more}"
        wait_for(lambda: self.api.call("DELETE", path + query, _AT_ONCE), f"{path} to be cleared")

    def _set_up(self, case):
        self.add_node(case.node)
        slices = [self.create(SLICE, body) for body in case.slices]
        return self.add_claims(replace(case, slices=slices, holders=list(map(self._allocate, case.holders))))

    def _allocate(self, claim):
        name = self.create(CLAIM, claim)["metadata"]["name"]
        path = f"{_DRA}/namespaces/{self.namespace}/resourceclaims/{name}/status"
        return self.api.call("PATCH", path, {"status": claim["status"]})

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
        self.create(POD, {"metadata": {"name": _pod_name(case)}, "spec": spec})

    def _verdicts(self):
        self._node.require_controllers()
        return {pod["metadata"]["name"]: _verdict(pod) for pod in self.api.find(POD, self.namespace)}

    def create(self, kind, body):
        metadata = body["metadata"] | {
            "labels": {**body["metadata"].get("labels", {}), "run": self.namespace}
        }
        metadata |= {"namespace": self.namespace} if kind.namespaced else {}
        return self.api.create(kind, body | {"metadata": metadata})


def _pod_name(case):
    return case.claims[0]["metadata"]["name"]


def _verdict(pod):
    """Raises while there is none, and for one that is not about devices."""
    if pod["spec"].get("nodeName"):
        return True
    (condition,) = dig(pod, "status", "conditions")
    if "cannot allocate all claims" in condition["message"]:
        return None
    assert 'running "DynamicResources" filter plugin' in condition["message"], condition
    return REFUSED
