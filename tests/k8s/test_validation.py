"""The in-memory API server gives a real one's verdicts, and names the same fields."""

import pytest

from adapters.k8s.api import CLAIM, SLICE
from adapters.k8s.memory.gated_fields import BINDING_CONDITIONS
from adapters.k8s.memory.store import RECORDED, MemoryApi, merge
from core.devices import Feature
from core.problems import Refusal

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


def with_every_gate(minor):
    api = MemoryApi(release=(1, minor, 0), features=frozenset(Feature))
    api.more_gates.add(BINDING_CONDITIONS)
    return api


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


@pytest.mark.parametrize(
    ("minor", "table"), [(34, ON_1_34), (35, FROM_1_35), (36, FROM_1_35), (37, ON_NEWEST)]
)
def test_the_stand_in_gives_each_releases_verdicts(minor, table):
    assert_verdicts(with_every_gate(minor), table)


@pytest.mark.cluster
@pytest.mark.parametrize("real", ["main"], indirect=True)
def test_a_real_server_gives_the_same_verdicts(real):
    table = ON_1_34 if real.api.server_version().startswith("v1.34.") else FROM_1_35
    assert_verdicts(real.api, table, real.namespace)


def test_a_refusal_reads_like_the_servers():
    write = cases.slice_of(
        devices=[*cases.devices(3), {"name": "x", "attributes": {"x": {"string": "a" * 65}}}]
    )
    assert refusal_of(MemoryApi(), write, "") == (
        'ResourceSlice.resource.k8s.io "judged" is invalid: '
        "spec.devices[3].attributes[x].string: may not be more than 64 bytes"
    )


def test_nothing_is_added_to_a_claim_that_is_being_deleted():
    api, write = MemoryApi(), cases.status()
    api.create(CLAIM, merge(write.body, {"metadata": {"finalizers": ["gpudra.dev/a"]}, **write.patches[0]}))
    api.delete(CLAIM, "judged")
    with pytest.raises(Refusal, match=r"status\.reservedFor: may not grow"):
        api.patch_status(CLAIM, "judged", "", {"status": {"reservedFor": [cases.USER]}})
    with pytest.raises(Refusal, match=r"metadata\.finalizers: may not grow"):
        api.patch(CLAIM, "judged", "", {"metadata": {"finalizers": ["gpudra.dev/a", "gpudra.dev/b"]}})


def test_a_slice_recorded_on_an_older_release_is_stored_as_it_was():
    listed = cases.devices(1, consumesCounters=cases.uses(1, 1))
    write = cases.slice_of({"annotations": {RECORDED: ""}}, sharedCounters=cases.sets(1, 1), devices=listed)
    assert MemoryApi(features=frozenset()).create(SLICE, write.body)["spec"] == write.body["spec"]
