"""Both APIs under a real scheduler, kubelet and containerd, where a scenario's steps do not reach."""

import json
import random
from contextlib import suppress
from itertools import count

import pytest

from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.spec import GpuSpec
from adapters.k8s.api import CLAIM, NODE, POD, dig, ref_of
from adapters.k8s.codecs.node_annotations import read_report
from core.diagnostics.doctor.findings import DRIVER
from core.diagnostics.nodes import offered_resources
from core.errors import GpudraError
from core.node.config_manager import CONFIG_LABEL
from gpudra.scenarios import manifests
from gpudra.scenarios.steps.config import write_config
from gpudra.scenarios.world import running_pod, uuids_seen, warnings_on
from tests.support.cluster import wait_for
from tests.support.cluster.doctor import await_failures
from tests.support.device_plugin.both_apis import GPU, SHARED, config
from tests.support.nvml.standin import Host
from tests.support.real_namespace import RealWorld

pytestmark = pytest.mark.cluster

LIST_DIRECTORY = "/var/run/nvidia-container-devices"


def second_gpu_in_shares(list_strategy, id_strategy="uuid", pass_device_specs=False):
    plugin = {
        "deviceListStrategy": list_strategy,
        "deviceIDStrategy": id_strategy,
        "passDeviceSpecs": pass_device_specs,
    }
    plugin = {key: value for key, value in plugin.items() if value is not None}
    sharing = {"timeSlicing": {"resources": [{"name": GPU, "replicas": 8}]}}
    rules = [{"match": {"index": 0}, "api": "none"}]
    return json.dumps({"version": "v1", "flags": {"plugin": plugin}, "sharing": sharing, "gpus": rules})


def switch_to(real, name):
    real.api.patch(NODE, real.node.name, "", {"metadata": {"labels": {CONFIG_LABEL: name}}})

    def effective_name():
        report = read_report(real.api.get(NODE, real.node.name))
        return (
            report.gpus
            and report.config.effective_name == name
            and real.allocatable() == offered_resources(report)
        )

    wait_for(effective_name, f"the config {name}", interval=0.05)


def admit_one_pod_under_each(real, directory, configs):
    for name, text in configs.items():
        write_config(directory, name, text)
        switch_to(real, name)
        real.apply([manifests.pod_asking(name, GPU)])
        wait_for(lambda name=name: "startTime" in real.api.get(POD, name, real.namespace)["status"], name)
    for name in configs:
        real.eventually(lambda name=name: running_pod(real, name))


def prepared_device(real, pod):
    script = f"echo $NVIDIA_VISIBLE_DEVICES $(ls {LIST_DIRECTORY} /dev/nvidia[0-9]* 2>/dev/null | grep -v :$)"
    return real.exec(pod, "sh", "-c", script).split()


def test_a_pod_has_nvidia_smi_on_a_simulated_gpu_under_every_strategy(real, tmp_path, tmp_path_factory):
    # A name that no label may have as it is. The labels go in one patch with the report that is awaited.
    name = "NVIDIA TU104GL [Tesla T4] (engineering sample, revision A1.)"
    gpus = tmp_path_factory.mktemp("cards") / "cards.yaml"
    gpus.write_text(json.dumps({"gpus": [{"model": "t4", "count": 2, "productName": name}]}))
    write_config(tmp_path, None, second_gpu_in_shares("envvar"))
    real.use_configs(tmp_path)
    real.add_node("", str(gpus))
    switch_to(real, "default")
    label = real.api.get(NODE, real.node.name)["metadata"]["labels"]["nvidia.com/gpu.product"]
    assert label == "NVIDIA-TU104GL-Tesla-T4-engineering-sample-revision-A1-SHARED"
    uuid = real.hosts[0].machine.gpu("1").hardware.uuid
    cases = {
        "envvar-uuid": (("envvar", "uuid"), [uuid]),
        "envvar-index": (("envvar", "index", True), ["1"]),
        "mounts-uuid": (("volume-mounts", "uuid", True), [LIST_DIRECTORY, uuid]),
        "mounts-index": (("volume-mounts", "index"), [LIST_DIRECTORY, "1"]),
        "annotations": (("cdi-annotations", "index", True), ["void"]),
        "cri": (("cdi-cri", "uuid", True), ["void"]),
    }
    admit_one_pod_under_each(real, tmp_path, {n: second_gpu_in_shares(*c) for n, (c, _) in cases.items()})

    for name, (_, named) in cases.items():
        assert uuids_seen(real, name) == [uuid], name
        assert sorted(prepared_device(real, name)) == sorted([*named, "/dev/nvidia1"]), name


@pytest.fixture
def driver(tmp_path_factory):
    gpus = [GpuSpec(MODELS["p4"]), GpuSpec(MODELS["t4"], minor=5)]
    with Host(tmp_path_factory.mktemp("driver"), gpus) as host:
        yield host


def warnings_of_the_runtime(real):
    """All but those of the made-up driver, which has no hook, for one."""
    return {event["reason"] for event in warnings_on(real, real.node.name)} - DRIVER


# `driver` comes first so that it outlasts the agent.
def test_on_nvml_cdi_is_chosen_and_a_strategy_that_cannot_work_is_not_offered(driver, real, tmp_path):
    """The node's containerd has CDI on, no NVIDIA runtime, and its config at no usual path."""
    (configs := tmp_path / "configs").mkdir()
    write_config(configs, None, second_gpu_in_shares(None))
    host = real.start_agent(*driver.flags, f"--config={configs}", until=f"Registered {GPU}")
    host.await_log("The device list strategy is cdi-cri, because containerd")

    by_cdi = {name: second_gpu_in_shares(name) for name in ("cdi-cri", "cdi-annotations")}
    by_cdi["unset"] = second_gpu_in_shares(None)
    admit_one_pod_under_each(real, configs, by_cdi)
    for name in by_cdi:
        assert prepared_device(real, name) == ["void", "/dev/nvidia5"]
        assert real.exec(name, "ls", "/usr/lib64/libcuda.so.1")
    assert warnings_of_the_runtime(real) == set()

    admit_one_pod_under_each(real, configs, {"with-nodes": second_gpu_in_shares("envvar", "index", True)})
    assert prepared_device(real, "with-nodes") == ["1", "/dev/nvidia5"]

    write_config(configs, "bare", second_gpu_in_shares("envvar"))
    switch_to(real, "bare")
    assert real.allocatable() == {}
    await_failures(real.node, "NvidiaRuntimeMissing")
    assert warnings_of_the_runtime(real) == {"NvidiaRuntimeMissing"}
    assert prepared_device(real, "unset") == ["void", "/dev/nvidia5"]


@pytest.mark.parametrize("real", ["default", pytest.param("main", marks=pytest.mark.long)], indirect=True)
def test_pods_of_two_namespaces_share_a_gpu_through_dra_under_one_time_slice(real, tmp_path):
    write_config(tmp_path, None, config(("dra", True)))
    real.start_agent("--fake-gpus=t4", f"--config={tmp_path}")

    def claim(world, name, time_slice):
        world.apply(manifests.pod_with_own_claim(name, manifests.claim_spec(time_slice=time_slice)))

    with RealWorld(real.node) as other:
        claim(real, "first", "Long")
        claim(other, "second", "Long")
        gpu = real.eventually(lambda: uuids_seen(real, "first"))
        assert other.eventually(lambda: uuids_seen(other, "second")) == gpu
        results = [dig(body, "status", "allocation", "devices", "results") for body in real.api.find(CLAIM)]
        assert len({result["device"] for (result,) in filter(None, results)}) == 2

        claim(real, "third", "Short")
        third = real.api.get(POD, "third", real.namespace)
        wait_for(lambda: "FailedScheduling" in real.why_waiting(third), "the GPU to be full")
        other.delete(POD, "second")
        wait_for(lambda: "SharingConflict" in real.why_waiting(third), "the refusal")
        assert real.hosts[0].machine.time_slice("0").value == "Long"
        real.delete(POD, "first")
        assert real.eventually(lambda: uuids_seen(real, "third")) == gpu


@pytest.mark.long
@pytest.mark.timeout(900)
def test_under_churn_no_gpu_is_held_through_both_apis_and_no_pod_fails(real, tmp_path):
    """Each change is made as docs/reference/configuration.md advises: with the node cordoned."""
    dice, numbers, pods, held_by = random.Random(4), count(), [], set()
    write_config(tmp_path, None, config(("device-plugin", False), ("dra", False)))
    host = real.start_agent("--fake-gpus=t4:2", f"--config={tmp_path}")
    uuids = [gpu.hardware.uuid for gpu in host.machine.state().gpus]

    def look():
        serving_apis = {}
        for pod in real.api.find(POD, real.namespace):
            assert dig(pod, "status", "reason") is None, pod["status"]
            with suppress(GpudraError):
                container = "init" if pod["spec"].get("initContainers") else "main"
                for gpu in real.gpus_seen(pod, container):
                    serving_apis.setdefault(gpu, []).append((ref_of(pod).name, pod, container))
        # One that was seen first may have ended before the next began, so each is looked at again.
        for gpu, holders in serving_apis.items():
            kinds = {name.split("-")[0] for name, *holder in holders if still_runs(*holder)}
            assert not ("claim" in kinds and len(kinds) > 1), holders
            held_by.update((gpu, kind) for kind in kinds)

    def still_runs(pod, container):
        with suppress(GpudraError):
            return real.gpus_seen(pod, container)

    def come_and_go(resource):
        number, kind = next(numbers), dice.choice(["classic", "init"])
        pods.extend([f"{kind}-{number}", f"claim-{number}"])
        classic = manifests.pod_asking(pods[-2], resource, in_init=kind == "init")
        real.apply([classic, *manifests.pod_with_own_claim(pods[-1], manifests.claim_spec())])
        while len(pods) > 6:
            real.delete(POD, leaving := pods.pop(dice.randrange(4)))
            fields = {"metadata.name": leaving}
            wait_for(
                lambda fields=fields: [look()] and not real.api.find(POD, real.namespace, fields), leaving
            )
            look()

    kinds_seen = set()
    for turn in range(8):
        # The two GPUs swap APIs at every turn, under the holders that the last turn has left.
        classic, claimed, shared = uuids[turn % 2], uuids[1 - turn % 2], dice.random() < 0.4
        terms = {classic: ("device-plugin", shared), claimed: ("dra", dice.random() < 0.4)}
        write_config(tmp_path, f"c{turn}", config(*map(terms.get, uuids)))
        real.node.kubectl("cordon", real.node.name)
        try:
            switch_to(real, f"c{turn}")
        finally:
            real.node.kubectl("uncordon", real.node.name)
        held_by.clear()
        for _ in range(40):
            come_and_go(SHARED if shared else GPU)
            if (claimed, "claim") in held_by and held_by & {(classic, "classic"), (classic, "init")}:
                break
        else:
            pytest.fail(f"the GPUs did not change over in turn {turn}: {held_by}")
        kinds_seen |= {kind for _, kind in held_by}
    assert kinds_seen == {"classic", "init", "claim"}


def test_under_mps_a_pods_own_shm_and_variables_lose_to_cdi_and_are_named_where_they_win(real, tmp_path):
    def under_mps(strategy):
        sharing = {"mps": {"resources": [{"name": GPU, "replicas": 4}]}}
        return json.dumps(
            {"version": "v1", "flags": {"plugin": {"deviceListStrategy": strategy}}, "sharing": sharing}
        )

    def start(name, path):
        pod = manifests.pod_asking(name, GPU)
        pod["spec"]["volumes"] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
        pod["spec"]["containers"][0] |= {
            "volumeMounts": [{"name": "shm", "mountPath": path}],
            "env": [{"name": "CUDA_MPS_PIPE_DIRECTORY", "value": "/own"}],
        }
        real.apply([pod])
        return ref_of(real.eventually(lambda: running_pod(real, name))).uid

    def got(name):
        """Whether it has the daemon's /dev/shm, and the pipe directory that its first process was told."""
        script = r"cat /dev/shm/mark 2>/dev/null; tr '\0' '\n' </proc/1/environ | grep MPS_PIPE"
        *mark, variable = real.exec(name, "sh", "-c", script).split()
        return mark == ["daemon"], variable.partition("=")[2]

    def named(uid):
        messages = [it["message"] for it in warnings_on(real, uid) if it["reason"] == "GrantOverridden"]
        return [word for word in ("/dev/shm", "CUDA_MPS_PIPE_DIRECTORY") for it in messages if word in it]

    write_config(tmp_path, None, under_mps("cdi-cri"))
    real.start_agent("--fake-gpus=t4", f"--config={tmp_path}", until=f"Registered {GPU}")
    switch_to(real, "default")
    real.apply([manifests.pod_asking("plain", GPU)])
    real.eventually(lambda: running_pod(real, "plain"))
    real.exec("plain", "sh", "-c", "echo daemon >/dev/shm/mark")

    by_cdi, misspelt = start("by-cdi", "/dev/shm"), start("misspelt", "/dev/shm/")
    assert got("by-cdi") == (True, "/tmp/nvidia-mps")
    assert got("misspelt") == (False, "/tmp/nvidia-mps")
    wait_for(lambda: named(misspelt) == ["/dev/shm"], "the warning of the misspelt path")

    write_config(tmp_path, "envvar", under_mps("envvar"))
    switch_to(real, "envvar")
    by_kubelet = start("by-kubelet", "/dev/shm")
    assert got("by-kubelet") == (False, "/own")
    wait_for(lambda: named(by_kubelet) == ["/dev/shm", "CUDA_MPS_PIPE_DIRECTORY"], "both warnings")
    assert named(by_cdi) == []
