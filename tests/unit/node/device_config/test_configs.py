"""Which of a claim's configs applies to a device, judged by what the GPU ends up with."""

import pytest

from core.errors import Refusal
from gpudra.scenarios.manifests import gpu_config
from tests.support.simulated_node import Rig, time_slicing


def of_kind(kind, driver="gpu.nvidia.com", **entry):
    parameters = {"apiVersion": "resource.nvidia.com/v1beta1", "kind": kind}
    return {"opaque": {"driver": driver, "parameters": parameters}, **entry}


SHORT, LONG = time_slicing("Short"), time_slicing("Long")
CLASS_SHORT = time_slicing("Short", source="FromClass", requests=["gpu"])
CHOICES = {
    "the class's applies alone": ([CLASS_SHORT], "Short"),
    "the claim's beats the class's": ([CLASS_SHORT, LONG], "Long"),
    "the claim's beats the class's in any order": ([LONG, CLASS_SHORT], "Long"),
    "a later one beats an earlier": ([LONG, SHORT], "Short"),
    "the winner is not merged with the loser": ([CLASS_SHORT, of_kind("GpuConfig")], "Default"),
    "one for the subrequest applies": ([time_slicing("Long", requests=["gpu/big"])], "Long"),
    "one for its request applies": ([time_slicing("Long", requests=["gpu"])], "Long"),
    "one for a sibling does not": ([time_slicing("Long", requests=["gpu/small"])], "Default"),
    "one for another request does not": ([time_slicing("Long", requests=["g"])], "Default"),
    "a general one of another kind is skipped": ([LONG, of_kind("MigDeviceConfig")], "Long"),
    "another driver's is not even read": ([LONG, of_kind("Nonsense", driver="net.example.com")], "Long"),
}


@pytest.mark.parametrize(("config", "expected"), CHOICES.values(), ids=CHOICES)
def test_one_config_wins_whole(config, expected):
    rig = Rig().start()
    (device,) = rig.prepare(rig.claim({"device": "gpu-0", "request": "gpu/big"}, config=config))
    assert rig.time_slices() == [expected, "Default"]
    assert device.request == "gpu"  # Containers name the request, never the subrequest.


def test_each_request_gets_its_own_config():
    rig = Rig().start()
    config = [time_slicing("Short", requests=["a"]), time_slicing("Long", requests=["b"])]
    rig.hold({"device": "gpu-0", "request": "a"}, {"device": "gpu-1", "request": "b"}, config=config)
    assert rig.time_slices() == ["Short", "Long"]


REFUSALS = {
    "the wrong kind, named": ([of_kind("MigDeviceConfig", requests=["gpu"])], "BadClaimConfig.*MigDevice"),
    "an unknown kind": ([of_kind("GPUConfig")], "BadClaimConfig.*kind must be 'GpuConfig'"),
    "a bad one that would lose": ([time_slicing("long", source="FromClass"), LONG], "class.*interval must"),
    "an unknown field": ([gpu_config({"strategy": "MPS", "mpsConfg": {}})], "Change it to mpsConfig"),
    "a misplaced field": (
        [gpu_config({"strategy": "TimeSlicing", "interval": "Long"})],
        "belongs under sharing.timeSlicingConfig",
    ),
    "another strategy's field": (
        [gpu_config({"strategy": "TimeSlicing", "mpsConfig": {}})],
        "sharing.mpsConfig does not go with strategy TimeSlicing",
    ),
    "no strategy": ([gpu_config({})], "sharing.strategy is missing"),
    "a bad quantity": (
        [gpu_config({"strategy": "MPS", "mpsConfig": {"defaultPinnedDeviceMemoryLimit": "10GB"}})],
        "'10GB' is not a quantity",
    ),
}


@pytest.mark.parametrize(("config", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_bad_config_fails_its_claim_with_nothing_applied(config, message):
    rig = Rig().start()
    with pytest.raises(Refusal, match=message):
        rig.hold("gpu-0", config=config)
    assert (rig.time_slices(), rig.checkpoints(), rig.specs()) == (["Default", "Default"], [], [])
    assert rig.warnings() == ["BadClaimConfig"]
