"""Quotas, with pods and claims that each admits or refuses. The real API server judges these too."""

from adapters.k8s.memory.api_server import merge
from gpudra.scenarios import manifests
from tests.support.diagnostics.workloads import GPU

DEVICES = "gpu.nvidia.com.deviceclass.resource.k8s.io/devices"


def quota(hard, name="team", **spec):
    metadata = {"name": name}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard, **spec}}


def limit_range(item_type="Container", **bounds):
    return {**quota({}), "kind": "LimitRange", "spec": {"limits": [{"type": item_type, **bounds}]}}


def container(name="main", **resources):
    return {"name": name, "image": "none", "resources": resources}


def pod(name, requests=None, limits=None, **spec):
    spec = {"containers": [container(requests=requests or {}, limits=limits or {})], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def claim(name, **request):
    return manifests.claim(name, {"devices": {"requests": [{"name": "gpu", **request}]}})


def of_class(count=1, device_class="gpu.nvidia.com", **more):
    return {"deviceClassName": device_class, "count": count, **more}


def _priority(operator, *values):
    expression = {"scopeName": "PriorityClass", "operator": operator, "values": list(values)}
    return {"matchExpressions": [expression]}


_ROOMY = quota({"pods": 99})
_SIDECAR = {**container("side", requests={"cpu": 1}), "restartPolicy": "Always"}
_INIT = container("init", requests={"cpu": 2})
_ALL = merge(of_class(allocationMode="All"), {"count": None})
_CRITICAL = "system-cluster-critical"
_ELSEWHERE = [{"topologyKey": "zone", "namespaceSelector": {}}]

# Each case is applied in order. The quota or the LimitRange refuses those whose names begin with "no".
CASES = {
    "gpus": [
        quota({f"requests.{GPU}": 3}),
        pod("a", limits={GPU: 2}),
        pod("no", limits={GPU: 2}),
        pod("b", limits={GPU: 1}),
        pod("c"),
    ],
    "keys-that-count-nothing": [quota({f"limits.{GPU}": 0, GPU: 0}), pod("a", limits={GPU: 1})],
    "cpu": [
        quota({"cpu": "3500m"}),
        pod("no-request"),
        pod("a", {"cpu": "100m"}, initContainers=[_SIDECAR, _INIT]),
        pod("no-room", limits={"cpu": "501m"}),
        pod("b", limits={"cpu": "500m"}),
    ],
    "memory-limits": [
        quota({"limits.memory": "1Gi"}),
        pod("no-limit", {"memory": "1Mi"}),
        pod("a", {"memory": "1Mi"}, {"memory": "1000Mi"}),
        pod("no-room", {"memory": "1Mi"}, {"memory": "25Mi"}),
    ],
    "pods": [quota({"pods": 1}), pod("a"), pod("no")],
    "pod-objects": [quota({"count/pods": 1}), pod("a"), pod("no")],
    "terminating": [
        quota({"pods": 0}, scopes=["Terminating"]),
        pod("a"),
        pod("no", activeDeadlineSeconds=99),
    ],
    "best-effort": [
        quota({"pods": 0}, scopes=["BestEffort"]),
        pod("a", {"cpu": "1m"}),
        pod("no", limits={GPU: 1}),
    ],
    "priority": [
        quota({"pods": 0}, scopeSelector=_priority("NotIn", _CRITICAL)),
        pod("a", priorityClassName=_CRITICAL),
        pod("no"),
    ],
    "other-namespaces": [
        quota({"pods": 0}, scopes=["CrossNamespacePodAffinity"]),
        pod("a"),
        pod(
            "no", affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": _ELSEWHERE}}
        ),
    ],
    "claims": [
        quota({"count/resourceclaims.resource.k8s.io": 1}),
        claim("a", exactly=of_class()),
        claim("no", exactly=of_class()),
    ],
    "devices": [
        quota({DEVICES: 35}),
        claim("a", firstAvailable=[of_class(2, name="x"), of_class(3, name="y")]),
        claim("b", exactly=_ALL),
        claim("no", firstAvailable=[of_class(1, "mig.nvidia.com", name="x"), of_class(name="y")]),
        claim("c", exactly=of_class(1, "mig.nvidia.com")),
    ],
    "claims-have-no-scope": [quota({DEVICES: 0}, scopes=["NotTerminating"]), claim("a", exactly=of_class())],
    "default-limit": [
        _ROOMY,
        limit_range(default={"cpu": "500m"}),
        pod("a", {"cpu": 1}, {"cpu": 1}),
        pod("no", {"cpu": 1}),
    ],
    "bounds": [
        _ROOMY,
        limit_range(min={"cpu": 1}, max={"cpu": 4}, maxLimitRequestRatio={"cpu": 2}),
        pod("a"),
        pod("b", {"cpu": 1}, {"cpu": 2}),
        pod("no-min", limits={"cpu": "999m"}),
        pod("no-max", limits={"cpu": "4001m"}),
        pod("no-ratio", {"cpu": 1}, {"cpu": "2001m"}),
    ],
    "bounds-of-a-pod": [
        _ROOMY,
        limit_range("Pod", max={"cpu": 1}),
        pod("a", limits={"cpu": 1}, initContainers=[container("init", limits={"cpu": 1})]),
        pod("b", containers=[container("x", limits={"cpu": 1}), container("y")]),
        pod("no-limit"),
        pod("no-sum", containers=[container(name, limits={"cpu": 1}) for name in "xy"]),
    ],
}


def to_be_refused(items):
    return [name for item in items if (name := item["metadata"]["name"]).startswith("no")]
