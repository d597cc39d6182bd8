"""A claim that is reserved for a PodGroup names no pod, yet its holders are told and shown."""

import pytest

from adapters.k8s.api import CLAIM, POD
from tests.support.device_plugin.runtimes import holder_metrics
from tests.support.simulated_node import NODE_NAME, Rig, time_slicing

GROUP = {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "ranks", "uid": "uid-ranks"}


def group_claim(rig, *others, **fields):
    claim = rig.claim("gpu-0", **fields)
    rig.api.patch_status(CLAIM, claim.name, claim.namespace, {"status": {"reservedFor": [GROUP, *others]}})
    return claim


def add_pod(rig, name, claim_name, namespace="default", node=NODE_NAME, phase="Running"):
    spec = {
        "nodeName": node,
        "containers": [],
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "t"}],
    }
    status = {"phase": phase, "resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": claim_name}]}
    rig.api.create(POD, {"metadata": {"name": name, "namespace": namespace}, "spec": spec, "status": status})


def warned(rig, code):
    return [
        (it["involvedObject"]["kind"], it["involvedObject"]["name"])
        for it in rig.events()
        if it["reason"] == code
    ]


@pytest.mark.parametrize("others", [[], [{"resource": "pods", "name": "rank-0", "uid": "uid-0"}]])
def test_a_fault_reaches_the_pods_here_that_use_the_claim(others):
    rig = Rig().start()
    rig.prepare(claim := group_claim(rig, *others))
    add_pod(rig, "rank-0", claim.name)
    add_pod(rig, "rank-1", claim.name)
    add_pod(rig, "done", claim.name, phase="Succeeded")
    add_pod(rig, "afar", claim.name, node="other")
    add_pod(rig, "namesake", claim.name, namespace="other")
    add_pod(rig, "stranger", "another")
    rig.machine.lose("0")
    rig.reconcile()
    rig.services.health_reporter.warn_holders()
    assert warned(rig, "GpuLost") == [("Node", NODE_NAME), ("Pod", "rank-0"), ("Pod", "rank-1")]


def test_with_no_pod_here_the_event_is_on_the_claim_and_names_the_group():
    rig = Rig("p4").start()
    rig.prepare(claim := group_claim(rig, config=[time_slicing("Long")]))
    assert warned(rig, "TimeSliceUnsupported") == [("ResourceClaim", claim.name)]
    assert "PodGroup ranks" in rig.events()[-1]["message"]


def test_the_metrics_follow_the_groups_pods():
    rig = Rig().start()
    add_pod(rig, "rank-0", (claim := group_claim(rig)).name)
    rig.prepare(claim)
    groups = rig.services.pod_group_cache
    groups.refresh()
    assert holder_metrics(rig) == [("gpu-0", "rank-0", claim.name)]

    add_pod(rig, "rank-1", claim.name)
    rig.api.delete(POD, "rank-0", "default")
    rig.clock.advance(groups.seconds_until_due())
    groups.refresh()
    assert holder_metrics(rig) == [("gpu-0", "rank-1", claim.name)]


def test_pods_are_listed_neither_by_a_prepare_nor_on_a_node_without_such_a_claim():
    rig = Rig().start()
    rig.hold("gpu-1", pods=["app"])
    rig.calls.clear()
    rig.services.pod_group_cache.refresh()
    rig.prepare(group_claim(rig))
    assert (rig.made("api.find"), rig.services.pod_group_cache.seconds_until_due()) == ([], None)
