"""MPS limits hold or the claim fails, and a daemon's trouble is its own claim's alone."""

import threading

import pytest

from adapters.fake_gpu.mps import MpsFault
from core.errors import GpudraError
from core.model.resource_slice import Feature
from gpudra.scenarios.manifests import gpu_config, mps_config
from tests.support.sharing.nodes import BY_MEMORY, ON_DEMAND, assert_untouched, node, share
from tests.support.simulated_node import time_slicing

REPLICAS = "{sharing: {%s: {resources: [{name: gpu, replicas: 2}]}}, gpus: [{match: {}, api: dra}]}"


def per_device(limits, **others):
    return gpu_config(
        {"strategy": "MPS", "mpsConfig": {"defaultPerDevicePinnedMemoryLimit": limits, **others}}
    )


def memory_limits(rig):
    return [daemon.limits.memory_mib for daemon in rig.mps.running().values()]


def test_a_limit_lands_on_the_right_gpu_though_the_daemon_ignores_uuids():
    rig = node("t4:2")
    rig.mps.fault = MpsFault.IGNORES_UUID_LIMITS
    rig.hold("gpu-0", "gpu-1", config=[per_device({rig.uuid(1): "4Gi"})])
    assert memory_limits(rig) == [{rig.uuid(1): 4096}]


@pytest.mark.parametrize("order", [("gpu-0", "gpu-1"), ("gpu-1", "gpu-0")])
def test_a_position_counts_among_the_uuids_in_alphabetical_order(order):
    rig = node("t4:2")
    rig.hold(*order, config=[per_device({"1": "1G"}, defaultPinnedDeviceMemoryLimit="2Gi")])
    assert memory_limits(rig) == [dict(zip(sorted(map(rig.uuid, (0, 1))), (2048, 953), strict=True))]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (MpsFault.IGNORES_LIMITS, "4096 MiB on .* but reads back '0M'"),
        (MpsFault.EXITS, "exited with status 1"),
    ],
)
@pytest.mark.parametrize(
    ("device", "kind"), [("gpu-0", "GpuConfig"), ("gpu-0-mig-3g40gb-9-4", "MigDeviceConfig")]
)
def test_a_daemon_that_fails_fails_the_claim_and_everything_is_rolled_back(fault, cause, device, kind):
    rig = node("h100", ON_DEMAND)
    rig.mps.fault = fault
    with pytest.raises(GpudraError, match=f"MpsFailed: .*{cause}"):
        rig.hold(device, config=[mps_config(kind, memory="4Gi")])
    assert_untouched(rig)
    assert "MpsFailed" in rig.warnings()


def test_a_daemon_that_is_slow_to_start_delays_no_other_gpu():
    rig, starting, go_on = node("t4:2"), threading.Event(), threading.Event()
    slow, plain = rig.claim("gpu-0", config=[mps_config("GpuConfig")]), rig.claim("gpu-1")
    rig.before = lambda call, _: call == "mps.start" and (starting.set(), go_on.wait(30))
    (preparing := threading.Thread(target=rig.prepare, args=[slow])).start()
    try:
        assert starting.wait(30)
        assert rig.uuids_given(plain, rig.prepare(plain)) == [rig.uuid(1)]
        assert preparing.is_alive()
    finally:
        go_on.set()
        preparing.join()


def test_a_daemon_that_claims_share_serves_every_user():
    rig = node("l40s", BY_MEMORY)
    for number in range(2):
        rig.hold(share("gpu-0", number, memory="1Gi"))
    (daemon,) = rig.mps.running().values()
    assert [daemon.answer(f"start_server -uid {uid}") for uid in (1000, 2000)] == ["", ""]


@pytest.mark.parametrize(
    ("config", "devices", "entry", "refusal"),
    [
        ("{}", ["gpu-0"], per_device({"1": "1Gi"}), "BadClaimConfig: .* not one of the claim's devices"),
        ("{}", ["gpu-0"], {**mps_config("MigDeviceConfig"), "requests": ["gpu"]}, "got a whole GPU"),
        (
            BY_MEMORY,
            [share("gpu-0", 0, memory="1Gi")],
            mps_config("GpuConfig", memory="2Gi"),
            "SharingConflict",
        ),
        (
            BY_MEMORY,
            [share(f"gpu-{it}", it, memory="1Gi") for it in (0, 1)],
            mps_config("GpuConfig"),
            "one daemon",
        ),
    ],
    ids=["no such device", "wrong kind", "above its share", "two daemons"],
)
def test_what_cannot_be_had_is_refused_before_any_gpu_is_touched(config, devices, entry, refusal):
    rig = node("t4:2", config)
    with pytest.raises(GpudraError, match=refusal):
        rig.hold(*devices, config=[entry])
    assert_untouched(rig)
    assert not rig.made("gpus.set_compute_mode", "mps.start")


def test_of_two_time_slices_on_a_shared_gpu_the_first_stays():
    rig = node("t4", REPLICAS % "timeSlicing", without=[Feature.CONSUMABLE_CAPACITY])
    rig.hold("gpu-0-replica-0", config=[time_slicing("Long")])
    with pytest.raises(GpudraError, match=r"SharingConflict: .* which has set Long"):
        rig.hold("gpu-0-replica-1", config=[time_slicing("Short")])
    assert rig.time_slices() == ["Long"]
