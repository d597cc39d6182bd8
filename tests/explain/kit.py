from adapters.k8s.memory.store import merge
from gpudra.scenarios import manifests

GPU = "nvidia.com/gpu"


def claiming(name, count=1, selector=None, **spec):
    template, pod = manifests.pod_with_own_claim(name, manifests.claim_spec(count, selector))
    return [template, merge(pod, {"spec": spec})]


def asking(name, count=1, **spec):
    return [merge(manifests.pod_asking(name, GPU, count), {"spec": spec})]


def affinity(*terms, section="matchExpressions"):
    """Each term is a list of (key, operator, *values)."""
    listed = [{section: [{"key": k, "operator": op, "values": v} for k, op, *v in term]} for term in terms]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": listed}}}


LABELS = {"zone": "a", "rank": "7"}
TAINTS = [{"key": "team", "value": "ml", "effect": "NoSchedule"}, {"key": "x", "effect": "PreferNoSchedule"}]
_ANY = {"tolerations": [{"operator": "Exists"}]}

# On a node of LABELS and TAINTS: a pod's spec, and why it does not fit. The real scheduler judges these too.
PLACING = [
    ({**_ANY, "nodeSelector": {"zone": "a"}}, None),
    ({**_ANY, "nodeSelector": {"zone": "b"}}, "lacks the label zone=b"),
    (
        {**_ANY, "affinity": affinity([("zone", "In", "b")], [("rank", "Gt", "6"), ("no", "NotIn", "a")])},
        None,
    ),
    ({**_ANY, "affinity": affinity([("zone", "Exists"), ("rank", "Lt", "7")])}, "affinity rank Lt [7]"),
    ({**_ANY, "affinity": affinity([("zone", "Gt", "1")], [("zone", "DoesNotExist")])}, "or zone DoesNot"),
    ({**_ANY, "affinity": affinity([])}, "affinity with no terms"),
    ({**_ANY, "affinity": affinity([("metadata.name", "NotIn", "b")], section="matchFields")}, None),
    ({}, "has the taint team=ml:NoSchedule"),
    ({"tolerations": [{"key": "team", "value": "ml"}]}, None),
    ({"tolerations": [{"key": "team"}]}, "has the taint"),
    ({"tolerations": [{"key": "team", "operator": "Exists", "effect": "NoExecute"}]}, "has the taint"),
]
