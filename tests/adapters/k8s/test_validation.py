"""The in-memory API server gives a real one's verdicts, and names the same fields."""

import pytest

from adapters.k8s.api import CLAIM, SLICE
from adapters.k8s.memory.api_server import BINDING_CONDITIONS, RECORDED, MemoryApi, merge
from core.errors import Refusal
from core.model.resource_slice import Feature
from tests.support.k8s import validation_cases as cases
from tests.support.k8s.validation_verdicts import FROM_1_35, ON_1_34, ON_NEWEST, assert_verdicts, refusal_of


def with_every_gate(minor):
    api = MemoryApi(release=(1, minor, 0), features=frozenset(Feature))
    api.more_gates.add(BINDING_CONDITIONS)
    return api


@pytest.mark.parametrize(
    ("minor", "table"), [(34, ON_1_34), (35, FROM_1_35), (36, FROM_1_35), (37, ON_NEWEST)]
)
def test_the_stand_in_gives_each_releases_verdicts(minor, table):
    assert_verdicts(with_every_gate(minor), table)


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
