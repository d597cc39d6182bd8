"""A claim's `status.devices` under a real API server, scheduler, claim controller and kubelet."""

import pytest

from adapters.k8s.api import CLAIM, POD, dig
from adapters.k8s.codecs.claims import allocated_devices
from adapters.k8s.node.claim_status import ApiClaimStatusWriter
from core.model.claim import ObjectRef
from core.model.immediate_claim import MODE_ANNOTATION
from core.ports.cluster import DeviceStatus
from gpudra.scenarios import manifests
from gpudra.scenarios.world import uuids_seen
from tests.support.claim_status import WELL, conditions
from tests.support.cluster import wait_for

pytestmark = pytest.mark.cluster


def claim(real, name):
    return real.api.get(CLAIM, name, real.namespace)


def entries(real, name):
    return dig(claim(real, name), "status", "devices") or []


def until(check, what):
    return wait_for(check, what, interval=0.1)


@pytest.mark.parametrize("real", ["main"], indirect=True)
def test_entries_follow_their_devices_and_keep_no_claim_from_being_freed(real, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(
        "{version: v1, gpus: [{match: {index: 0}, mig: dynamic}, {match: {}, shareBy: memory}]}"
    )
    host = real.start_agent("--fake-gpus", "h100,t4", "--config", str(config))
    held = manifests.claim("held", manifests.partitions_spec(["1g.10gb"]))
    held["metadata"]["annotations"] = {MODE_ANNOTATION: "Immediate"}
    share = manifests.claim_spec(selector="device.attributes['gpu.nvidia.com'].index == 1")
    share["devices"]["requests"][0]["exactly"]["capacity"] = {"requests": {"memory": "2Gi"}}
    real.apply([held, manifests.claim("share", share)])
    until(lambda: dig(claim(real, "held"), "status", "allocation"), "the controller")
    real.apply([manifests.pod_using(name, name) for name in ("held", "share")])

    for name in "held", "share":
        (entry,) = until(lambda name=name: entries(real, name), "the entry")
        assert [entry["data"]["uuid"]] == real.eventually(lambda name=name: uuids_seen(real, name))
        assert conditions(entry) == WELL
    assert entry["shareID"] == allocated_devices(claim(real, "share"))[0].share_id
    assert entry["data"]["mpsMemoryLimitBytes"] == 2 * 2**30

    host.machine.xid("1", 48)
    until(lambda: conditions(entries(real, "share")[0])["Healthy"] == ("False", "GpuXid"), "the fault")
    real.delete(POD, "held")
    until(lambda: not entries(real, "held"), "the entry to go")
    assert claim(real, "held")["status"]["allocation"]

    # With the agent gone, the entry is still there when Kubernetes clears the allocation.
    host.kill_agent()
    real.delete(POD, "share", force=True)
    until(lambda: not claim(real, "share").get("status"), "the claim to be freed")


@pytest.mark.parametrize(("real", "is_kept"), [("main", True), ("1.32", False)], indirect=["real"])
def test_a_write_says_whether_it_is_kept_and_changes_nothing_else(real, is_kept):
    real.apply([manifests.claim("mixed", manifests.claim_spec(2))])
    ours, nic = (
        {"driver": it, "pool": "n", "device": "gpu-0"} for it in ("gpu.nvidia.com", "nic.example.com")
    )
    allocation = {"devices": {"results": [{**it, "request": "gpu"} for it in (nic, ours)]}}
    status = {
        "allocation": allocation,
        "devices": [{**nic, "data": {"z": 1.5, "a": "", "list": [{}, 0]}}],
    }
    version = real.api.version_of(CLAIM)
    path = f"/apis/{version}/namespaces/{real.namespace}/resourceclaims/mixed/status"
    before = real.api.call("PUT", path, {**claim(real, "mixed"), "status": status})
    ref, statuses = (
        ObjectRef(real.namespace, "mixed", before["metadata"]["uid"]),
        ApiClaimStatusWriter(real.api, "n"),
    )

    assert statuses.write(ref, [DeviceStatus("gpu-0", "GPU-0", memory_bytes=2**37)]) is is_kept
    written = claim(real, "mixed")
    assert entries(real, "mixed")[:-1] == before["status"].get("devices", [])
    statuses.write(ref, [DeviceStatus("gpu-0", "GPU-0", memory_bytes=2**37)])
    again = claim(real, "mixed")
    if not is_kept:
        # A server that drops the entries is written to again, and stamps that write with its own second.
        for body in again, written:
            del body["metadata"]["managedFields"], body["metadata"]["resourceVersion"]
    assert again == written

    # The controller frees a claim by this patch, and the server drops the entries.
    freed = real.api.patch_status(CLAIM, "mixed", real.namespace, {"status": {"allocation": None}})
    assert not freed.get("status")
