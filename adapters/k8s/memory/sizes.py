"""The most that one simulation takes, judged from the manifests before any pod is made."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

from adapters.k8s.api import CLAIM, DAEMON_SET, POD, Json, dig
from adapters.k8s.memory.workloads import MOST_PODS, WORKLOADS, spec_of, wanted_pods
from core.documents import Document, Fault
from core.problems import BadInput, Code

MOST_NODES = 5000
"""The most that Kubernetes supports in one cluster."""
MOST_CONTAINERS = 1_000_000
MOST_CLAIMS = 600_000

_MOST = {"pods": MOST_PODS, "containers": MOST_CONTAINERS, "claims": MOST_CLAIMS}
_GROUPS = {kind.name: kind.group for kind in (POD, CLAIM, *WORKLOADS)}


def require_few_nodes(count: int) -> None:
    if count > MOST_NODES:
        raise BadInput(Code.BAD_FLAG, f"{count:,} nodes are too many", f"Use at most {MOST_NODES:,}")


def require_within_limits(documents: Iterable[Document], nodes_for: Callable[[Json], int]) -> None:
    """Raise BadInput at the manifest that takes a total over its limit. `nodes_for` is given a DaemonSet.

    The manifests need not have been checked. One that cannot be counted is left for admission to refuse.
    """
    known = [
        it for it in documents if _GROUPS.get(it.data["kind"]) == it.data["apiVersion"].rpartition("/")[0]
    ]
    uids = {str(dig(it.data, "metadata", "uid")) for it in known}
    sizes: dict[object, tuple[Document, dict[str, int]]] = {}
    for position, document in enumerate(known):
        with suppress(TypeError, ValueError, LookupError, AttributeError, OverflowError):
            body, metadata = document.data, document.data["metadata"]
            # An owner makes what was exported beside it, and a later manifest replaces one of its name.
            if not any(owner["uid"] in uids for owner in metadata.get("ownerReferences") or ()):
                name = body["kind"], metadata.get("namespace") or "default", metadata.get("name") or position
                sizes[name] = document, _size(body, nodes_for)
    totals = Counter[str]()
    for document, size in sizes.values():
        totals.update(size)
        for what in (what for what, most in _MOST.items() if totals[what] > most):
            complaint = f"asks for {size[what]} {what}"
            if totals[what] > size[what]:
                complaint += f", which makes {totals[what]:,} in all"
            fault = Fault(("spec",), complaint, f"Ask for 0 to {_MOST[what]:,} in one simulation")
            raise document.refusal(Code.BAD_MANIFEST, fault)


def _size(body: Json, nodes_for: Callable[[Json], int]) -> dict[str, int]:
    if body["kind"] == CLAIM.name:
        return {"claims": 1}
    if body["kind"] == POD.name:
        pods, spec = 1, body["spec"]
    else:
        pods = nodes_for(body) if body["kind"] == DAEMON_SET.name else max(wanted_pods(body), 0)
        spec = spec_of(body)["template"]["spec"]
    containers = len(spec.get("initContainers") or ()) + len(spec["containers"])
    claims = sum(bool(it.get("resourceClaimTemplateName")) for it in spec.get("resourceClaims") or ())
    return {"pods": pods, "containers": pods * containers, "claims": pods * claims}
