"""These tables give each release's verdicts on the validation cases, and a check holds a server to them."""

from adapters.k8s.memory.api_server import merge
from core.errors import Refusal

from . import validation_cases as cases

ON_1_34 = [
    *((None, write) for write in (*cases.TAKEN, *(write for _, write in cases.TIGHTENED))),
    *cases.REFUSED,
    *cases.LOOSENED,
    *cases.REFUSED_BY_1_34,
]
FROM_1_35 = [
    *((None, write) for write in (*cases.TAKEN, *(write for _, write in cases.LOOSENED))),
    *cases.REFUSED,
    *cases.TIGHTENED,
]
ON_NEWEST = [*FROM_1_35, *((None, write) for write in cases.TAKEN_BY_NEWEST), *cases.REFUSED_BY_NEWEST]


def refusal_of(api, write, namespace):
    """A creation is only tried. What has to be stored before a patch is deleted afterwards."""
    kind, metadata = write.kind, {"namespace": namespace} if write.kind.namespaced else {}
    body = merge(write.body, {"apiVersion": api.version_of(kind), "metadata": metadata})

    def send(patch):
        (api.patch_status if "status" in patch else api.patch)(kind, "judged", namespace, patch)

    if write.patches:
        api.create(kind, body)
        for patch in write.patches[:-1]:
            send(patch)
    try:
        send(write.patches[-1]) if write.patches else api.try_create(kind, body)
    except Refusal as refusal:
        return refusal.problem.cause
    finally:
        if write.patches:
            api.delete(kind, "judged", namespace)
    return None


def assert_verdicts(api, table, namespace="default"):
    verdicts = ((field, refusal_of(api, write, namespace), write) for field, write in table)
    wrong = [
        f"expected {field!r}, got {said!r:.400}, for {write.patches or write.body!r:.400}"
        for field, said, write in verdicts
        if not (said is None if field is None else field in (said or ""))
    ]
    assert not wrong, "\n".join(wrong)
