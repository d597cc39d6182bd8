"""What `validate` says of parameters and configs that prepare or the agent would refuse."""

import json
import re

import pytest

from gpudra.scenarios.manifests import claim, gpu_config, mps_config

IT = "device.attributes['gpu.nvidia.com']"
T4, P4 = (f"{IT}.productName == 'Tesla {name}'" for name in ("T4", "P4"))
SMALL = "profile-1g.10gb.mig.nvidia.com"
SLICING = gpu_config({"strategy": "TimeSlicing"})


@pytest.fixture
def said(gpudra, tmp_path):
    """Return the output for some documents, each in a file of its own."""

    def run(*documents):
        for number, document in enumerate(documents):
            text = document if isinstance(document, str) else json.dumps(document)
            (tmp_path / f"{number}.yaml").write_text(text)
        result = gpudra("validate", *(f"{number}.yaml" for number in range(len(documents))))
        assert result.status == bool(re.search("(?m)^error ", result.out))
        return result.out

    return run


def ask(device_class="gpu.nvidia.com", selector=None, **more):
    selectors = {"selectors": [{"cel": {"expression": selector}}]} if selector else {}
    return {"deviceClassName": device_class, **selectors, **more}


def claiming(asks, *config, **more):
    asks = asks if isinstance(asks, list) else [asks]
    requests = [
        {"name": f"r{number}", **(it if "firstAvailable" in it else {"exactly": it})}
        for number, it in enumerate(asks)
    ]
    return claim("one", {"devices": {"requests": requests, "config": list(config), **more}})


def limit(memory=None, threads=None, kind="GpuConfig"):
    return mps_config(kind, threads, memory)


def on_mig(memory):
    return limit(memory, kind="MigDeviceConfig")


def each(limits, kind="GpuConfig"):
    return gpu_config({"strategy": "MPS", "mpsConfig": {"defaultPerDevicePinnedMemoryLimit": limits}}, kind)


EITHER = {"firstAvailable": [{"name": "a", **ask(SMALL)}, {"name": "b", **ask("mig.nvidia.com")}]}
SHARE = ask("shared-by-memory.gpu.nvidia.com", capacity={"requests": {"memory": "4Gi"}})
DISTINCT = [{"distinctAttribute": "gpu.nvidia.com/uuid"}]
OK = r"0.yaml: ok\n$"


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (
            claiming(ask(SMALL), on_mig("10Gi")),
            r"error BadClaimConfig: .*1g.10gb partition has \(at most 9984Mi",
        ),
        (claiming(ask(SMALL), on_mig("10100Mi")), "warning BadClaimConfig: .* knows no matching GPU"),
        (claiming(ask(SMALL), on_mig("9984Mi")), OK),
        (claiming([ask(SMALL)] * 7, on_mig("10Gi")), "error BadClaimConfig"),
        (
            claiming(ask("profile-1g.11gb.me.mig.nvidia.com"), on_mig("11Gi")),
            r"error .* 1g.11gb\+me partition",
        ),
        (claiming(ask(selector=T4), limit("20Gi")), "error BadClaimConfig: .* more than the Tesla T4 has"),
        (claiming(ask(selector=f"{IT}.productName.endsWith('T4')"), limit("20Gi")), "warning .* Tesla T4"),
        (claiming(ask(), limit("1Ti")), "warning BadClaimConfig"),
        (
            claiming(ask(selector=f"{IT}.productName == 'New'"), limit("1Ti")),
            r"0.yaml: ok \(not checked: 1 Res",
        ),
        (claiming(ask(selector=P4), limit(threads=50)), "error SharingUnsupported: .* older than Volta"),
        (claiming(ask(selector=P4), limit()), OK),
        (claiming([ask(selector=P4), ask("unshared.gpu.nvidia.com", T4)], limit()), "error .* would drop it"),
        (claiming(ask("time-sliced.gpu.nvidia.com"), limit()), "error SharingConflict: .* asks for MPS"),
        (claiming(ask("mps.gpu.nvidia.com"), SLICING), "error SharingConflict: .* asks for time-slicing"),
        (claiming(ask("mps.gpu.nvidia.com"), limit(threads=51)), r"error SharingConflict: .*at most 50%"),
        (
            claiming(ask("mps.gpu.nvidia.com", f"{IT}.replicas == 4"), limit(threads=26)),
            "error .*at most 25%",
        ),
        (claiming(ask("mps.gpu.nvidia.com", count=2), constraints=DISTINCT), "error SharingUnsupported"),
        (claiming(ask("mps.gpu.nvidia.com", count=2)), OK),
        (claiming(SHARE, limit("5Gi")), r"error SharingConflict: .* share \(at most 4Gi"),
        (claiming(ask(), each({"GPU-a": "1Gi", "GPU-b": "1Gi"})), "error .* not one of the claim's devices"),
        (claiming(ask(), each({"MIG-a": "1Gi"})), "error .* not one of the claim's devices"),
        (claiming(ask(selector=f"{IT}.uuid == 'GPU-a'"), each({"GPU-b": "1Gi"})), "error .*GPU-b is not one"),
        (claiming(ask(allocationMode="All"), each({"7": "1Gi"})), OK),
        (claiming(ask(SMALL), each({"0": "10Gi"}, "MigDeviceConfig")), "error .*Limit.0 is 10Gi"),
        (claiming([ask(selector=T4), ask()], each({"0": "40Gi", "1": "1Gi"})), OK),
        (
            claiming(ask(selector=T4, adminAccess=False), limit("20Gi"), limit("1Gi")),
            r"warning .*config\[0\]",
        ),
        (claiming(EITHER, on_mig("20Gi")), "warning BadClaimConfig"),
        (claiming(ask("any", f"{IT}.architecture == 'Pascal'"), on_mig("1Gi")), "error .* does not suit"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_claims_parameters_are_tried_on_the_devices_that_it_could_get(said, document, expected):
    assert re.match(expected, said(document))


def test_a_class_in_another_file_counts_with_its_selectors_and_its_config(said):
    def device_class(*config, selector=None):
        spec = {
            "selectors": [{"cel": {"expression": selector or f"{IT}.type == 'gpu'"}}],
            "config": list(config),
        }
        return claim("mine", spec) | {"kind": "DeviceClass"}

    assert "the Tesla T4 has" in said(claiming(ask("mine"), limit("20Gi")), device_class(selector=T4))
    inherited = said(claiming(ask("mine", T4)), device_class(limit("20Gi")))
    assert re.match(
        "error .* names the class mine, whose parameter .*\n0.yaml: 1 error\n1.yaml: ok\n", inherited
    )
    assert "error" not in said(claiming(ask("mine", T4), limit("1Gi")), device_class(limit("20Gi")))
    assert "does not suit" in said(device_class(on_mig("1Gi")))
    assert "below 1Mi" in said(device_class(limit("1")))


def test_a_claim_with_too_many_ways_to_try_is_not_called_plain_ok(said):
    limits = {str(position): "20Gi" for position in range(8)}
    assert "ok (not checked: 1 ResourceClaim against" in said(claiming([ask(selector=T4)] * 8, each(limits)))


def test_a_claim_that_lists_too_many_models_to_try_is_not_called_plain_ok(said):
    names = [f"name-{number}" for number in range(40)]
    selector = f"{IT}.productName in {names} && {IT}.architecture in {names}"
    output = said(claiming(ask(selector=selector), SLICING))
    assert output == "0.yaml: ok (not checked: 1 ResourceClaim against its GPUs)\n"


def sliced(*entries, how="timeSlicing"):
    return {"sharing": {how: {"resources": [{"name": "gpu", "replicas": 2} | it for it in entries]}}}


def first_then_gpu(resource, index):
    entries = {"name": resource, "devices": 1}, {"name": resource, "devices": [index]}
    return sliced(*entries) | {"flags": {"migStrategy": "mixed"}}


def values(config, **more):
    return {"config": {"map": {"a": config}}, **more}


def rule(product, **wish):
    return {"gpus": [{"match": {"product": product}, **wish}]}


def after(first, second):
    return {"gpus": [{"match": first, "api": "dra"}, {"match": second, "mig": "dynamic"}]}


SINGLE = {"flags": {"migStrategy": "single"}}
ONLY_GPU_1 = {"gpus": [{"match": {"index": 1}}, {"match": {}, "api": "none"}]}
PARTS = sliced({"name": "mig-1g.10gb"})


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (rule("Tesla T4", mig="dynamic"), r"error ConfigUnmet: .*gpus\[0\].mig .* it has no MIG"),
        (rule("*T4", mig="dynamic"), "warning ConfigUnmet: .* any GPU that gpudra knows"),
        (rule("Tesla P4", shareBy="memory"), "error .* MPS cannot limit memory"),
        (rule("*B300*", mig="dynamic"), OK),
        (after({}, {"product": "*H100*"}), r"warning ConfigUnmet: .*gpus\[1\].mig .* an earlier rule"),
        (after({"index": 0}, {"index": 0}), "warning ConfigUnmet: .* an earlier rule"),
        (after({"product": "*H100*"}, {"product": "NVIDIA H100 80GB HBM3"}), "warning .* an earlier rule"),
        (after({"index": 0}, {}), OK),
        (after({"product": "*T4"}, {"uuid": "GPU-0a"}), OK),
        (sliced({"name": "gpus"}), "error .* no device can be shared as nvidia.com/gpus"),
        (sliced({}, {}), r"error .*resources\[1\] cannot be met on any node"),
        (sliced({"devices": [0, 1]}, {"devices": [2, 1]}), r"error .*resources\[1\] .* device 1 "),
        (sliced({"devices": 2}, {"devices": [2]}, {}), OK),
        (sliced({"devices": 1}, {"devices": ["0:0"]}), r"error .*resources\[1\] .* device 0:0 "),
        (sliced({"devices": 1}, {"devices": ["0:1"]}) | SINGLE, OK),
        (first_then_gpu("mig-7g.80gb", 0), r"error .*resources\[1\] .* device 0 "),
        (first_then_gpu("mig-7g.80gb", 1), OK),
        (first_then_gpu("mig-1g.10gb", 0), OK),
        (first_then_gpu("gpu", 0) | SINGLE, OK),
        (sliced({"devices": 1}, {}) | ONLY_GPU_1 | {"flags": {"migStrategy": "mixed"}}, "error .* only 0"),
        (sliced({"devices": 1}, {}) | ONLY_GPU_1 | SINGLE, OK),
        (sliced(*[{"replicas": 40_000, "devices": 1}] * 2), "warning .* 80,000 replicas, over the limit"),
        (sliced({}) | rule("*", shareBy="memory"), r"(?s).*resources\[0\] cannot be met unless another"),
        (sliced({"replicas": 3000}) | rule("*H100*", mig="dynamic"), "(?s).*under the other API, .* 2,048"),
        (sliced({"replicas": 70_000}), "error .* over the limit of 60,000"),
        (sliced({"replicas": 40_000, "devices": 2}), "error .* over the limit of 60,000"),
        (sliced({"name": "mig-1g.10gb", "replicas": 7}, how="mps"), "error .* the 6 clients"),
        (
            sliced({"devices": [7]}) | {"gpus": [{"match": {"index": 7}, "api": "none"}]},
            "error .* no device 7",
        ),
        (PARTS | SINGLE, "error .* no device can be shared"),
        (PARTS, "warning .* while migStrategy is none"),
        (values(PARTS, migStrategy="mixed"), OK),
        (values(PARTS, api="dra"), OK),
        (values(sliced({"replicas": 3000}), api="dra"), "warning .* over the limit of 2,048"),
        (values({"flags": {"migStrategy": "single"}}, migStrategy="mixed"), "warning .* sets it to mixed"),
        (values({}, migStrategy="all"), "error BadConfig"),
        (values(sliced({}), mig="dynamic"), "warning ConfigUnmet: .*: mig has no effect"),
        (values(sliced({}) | rule("*H100*", api="dra"), mig="dynamic"), OK),
        (values(sliced({}, how="mps"), mpsSupervisor={"enabled": False}), "error MpsFailed"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_config_is_tried_on_the_gpus_that_it_could_meet(said, document, expected):
    assert re.match(expected, said(document))


def test_values_that_turn_mps_off_count_for_the_claims_beside_them(said):
    assert "warning MpsFailed" in said(claiming(ask(), limit()), values({}, mpsSupervisor={"enabled": False}))


def test_a_config_with_too_many_rules_to_try_is_not_called_plain_ok(said):
    rules = [{"match": {"index": index}, "mig": "dynamic"} for index in range(400)]
    assert said({"gpus": rules}) == "0.yaml: ok (not checked: 1 config against its GPUs)\n"
