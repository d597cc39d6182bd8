"""Makes small random fleets, and pods for them that request resources and have rules about each other.

Many fleets share one cluster. Each has topology keys of its own, so no rule reaches from one to another.
"""

from dataclasses import dataclass
from random import Random

from tests.support.scheduling.manifests import apart, container, near, node, pod
from tests.support.scheduling.random_claims import DRIVER

GPU, RDMA, HUGE_PAGES = "nvidia.com/gpu", "rdma/ib", "hugepages-2Mi"
APPS = ("web", "db")
TAINT = {"key": "reserved", "effect": "NoSchedule"}
# The API server taints a new Node, and these have no kubelet to become ready.
_NO_KUBELET = [
    {"key": f"node.kubernetes.io/{it}", "operator": "Exists"} for it in ("not-ready", "unreachable")
]


@dataclass(frozen=True)
class RandomFleet:
    nodes: list
    slices: list
    pods: list
    """Each is a pod and its claims, in the order in which they arrive."""


def random_fleet(seed, pods, namespaces, size=(3, 4)):
    maker = _Maker(seed, namespaces)
    nodes = [maker.node(n) for n in range(maker.random.randint(*size))]
    slices = [maker.slice(it) for it in nodes if GPU not in it["status"]["allocatable"]]
    return RandomFleet(nodes, slices, [maker.pod(n) for n in range(pods)])


class _Maker:
    def __init__(self, seed, namespaces):
        self.random, self._name, self._namespaces = Random(seed), f"fleet-{seed}", namespaces
        self._pick = self.random.choice
        self._host, self._zone = (f"{self._name}.example.com/{key}" for key in ("host", "zone"))
        # A fleet that has a little of every rule fills up before any of them can decide.
        self._theme = ("resources", "affinity", "spread")[seed % 3]

    def node(self, number):
        name = f"{self._name}-{number}"
        labels = {"fleet": self._name, self._host: name, "pool": self._pick("xy")}
        if self._chance(0.9):
            labels[self._zone] = self._pick("abc")
        amounts = {
            "cpu": self._pick(["2", "3500m", "8"]),
            "memory": self._pick(["8Gi", "16G", "16000000Ki"]),
            "ephemeral-storage": "100Gi",
            HUGE_PAGES: self._pick(["0", "8Mi"]),
            "pods": self._pick(["1", "2", "110"]) if self._chance(0.3) else "110",
        }
        amounts |= {name: self._pick("24") for name in (GPU, RDMA) if self._chance(0.5)}
        return node(name, amounts, labels, taints=[TAINT] if self._chance(0.2) else [])

    def slice(self, of_node):
        name, devices = of_node["metadata"]["name"], [{"name": f"gpu-{n}"} for n in range(self._pick([2, 4]))]
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        return {
            "metadata": {"name": name},
            "spec": {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices},
        }

    def pod(self, number):
        name, app = f"{self._name}-{number}", self._pick(APPS)
        # With few nodes to choose from, each of them decides whether the pod fits.
        narrower = {"pool": self._pick("xy")}, {self._host: f"{self._name}-{self._pick('01')}"}
        spec = {
            "nodeSelector": {"fleet": self._name} | self._pick([{}, {}, {}, *narrower]),
            "tolerations": _NO_KUBELET + [{"key": TAINT["key"], "operator": "Exists"}] * self._chance(0.3),
            "automountServiceAccountToken": False,
            "affinity": {},
        }
        if self._often("resources"):
            spec |= self._resources()
        if self._often("affinity"):
            for rule in self._pick([[near], [apart], [apart], [near, apart], [], []]):
                spec["affinity"] |= rule(*(self._term(app) for _ in range(self._pick([1, 1, 1, 2]))))
        if self._often("spread"):
            keys = self._pick([[self._zone], [self._host], [self._zone, self._host]])
            spec["topologySpreadConstraints"] = [self._spread(app, key) for key in keys]
        namespace = self._namespaces[self._chance(0.3 if self._theme == "affinity" else 0.1)]
        body = pod(name, labels={"app": app, "version": self._pick("12")}, namespace=namespace, **spec)
        return body, self._add_gpus(body)

    def _resources(self):
        spec = {"containers": [self._container(f"c{n}") for n in range(self._pick([1, 1, 2]))]}
        if self._chance(0.4):
            policies = self.random.sample([{}, {}, {"restartPolicy": "Always"}], self._pick([1, 2]))
            spec["initContainers"] = [self._container(f"i{n}") | it for n, it in enumerate(policies)]
        elif self._chance(0.3):
            spec["resources"] = {self._pick(["requests", "limits"]): {"cpu": "6"}}
        return spec

    def _container(self, name):
        sizes = {
            "cpu": ["500m", "1500m", "2", "3"],
            "memory": ["1Gi", "6G", "9Gi"],
            "ephemeral-storage": ["60Gi"],
        }
        requests, limits = {}, {}
        for resource, amounts in sizes.items():
            if self._chance(0.15 if resource == "ephemeral-storage" else 0.7):
                self._pick([requests, limits])[resource] = self._pick(amounts)
        if self._chance(0.2):
            limits[RDMA] = self._pick("12")
        if "cpu" in requests and self._chance(0.2):
            limits[HUGE_PAGES] = self._pick(["4Mi", "6Mi"])
        return container(name, requests, limits)

    def _add_gpus(self, body):
        """Have some pods ask for GPUs, by a limit or by a claim. Return the claims."""
        if not self._chance(0.6 if self._theme == "resources" else 0.15):
            return []
        count, metadata = self._pick([1, 2, 3]), {it: body["metadata"][it] for it in ("name", "namespace")}
        if self._chance(0.5):
            body["spec"]["containers"][0]["resources"]["limits"][GPU] = count
            return []
        body["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": metadata["name"]}]
        request = {"name": "gpu", "exactly": {"deviceClassName": "random-any", "count": count}}
        return [{"metadata": metadata, "spec": {"devices": {"requests": [request]}}}]

    def _term(self, app):
        term = {"topologyKey": self._pick([self._host, self._zone]), "labelSelector": self._selector(app)}
        if self._chance(0.4):
            term[self._pick(["matchLabelKeys", "mismatchLabelKeys"])] = ["version", "absent"]
        if self._chance(0.25):
            term["namespaces"] = self.random.sample(self._namespaces, self._pick([1, 2]))
        if self._chance(0.3):
            by_name = {"kubernetes.io/metadata.name": self._namespaces[0]}
            term["namespaceSelector"] = self._pick(
                [{}, {"matchLabels": {"tier": "gold"}}, {"matchLabels": by_name}]
            )
        return term

    def _spread(self, app, key):
        optional = {
            "minDomains": self._pick([3, 5]),
            "nodeAffinityPolicy": "Ignore",
            "nodeTaintsPolicy": "Honor",
            "matchLabelKeys": ["version"],
        }
        return {
            "topologyKey": key,
            "labelSelector": self._selector(app),
            "maxSkew": self._pick([1, 1, 1, 2]),
            "whenUnsatisfiable": "DoNotSchedule",
            **{field: value for field, value in optional.items() if self._chance(0.3)},
        }

    def _selector(self, app):
        if self._chance(0.6):
            return {"matchLabels": {"app": app if self._chance(0.7) else self._pick(APPS)}}
        expressions = [
            {"key": "app", "operator": "In", "values": list(APPS)},
            {"key": "app", "operator": "NotIn", "values": [self._pick(APPS)]},
            {"key": "app", "operator": "Exists"},
            {"key": "absent-too", "operator": "DoesNotExist"},
        ]
        return {"matchExpressions": self.random.sample(expressions, self._pick([0, 1, 1, 1, 2]))}

    def _often(self, theme):
        return self._chance(0.85 if theme == self._theme else 0.12)

    def _chance(self, probability):
        return self.random.random() < probability
