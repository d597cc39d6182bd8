"""GPUs move between the APIs, and between shared and whole, under pods that come and go."""

from collections import defaultdict
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from adapters.k8s.api import CLAIM, EVENT, NODE, POD, dig, ref_of
from adapters.k8s.codecs.claims import allocated_devices, extended_claim_name
from adapters.k8s.codecs.node_annotations import read_report
from core.errors import Code, Unreachable
from gpudra.scenarios import manifests
from gpudra.scenarios.embedded_world import EmbeddedWorld
from gpudra.scenarios.steps.config import write_config
from tests.support.device_plugin.both_apis import GPU, SHARED, config, dra_devices

GPUS = 2
TERMS = st.tuples(st.sampled_from(["device-plugin", "dra", "none"]), st.booleans())


def world_with(directory, *terms):
    write_config(directory, None, config(*terms))
    world = EmbeddedWorld()
    world.use_configs(directory)
    world.add_node("node", f"t4:{len(terms)}")
    return world


def settle(world):
    world.eventually(lambda: None)


class Churn(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = TemporaryDirectory()
        self.terms = [("device-plugin", False), ("dra", False)]
        self.world = world_with(Path(self.directory.name), *self.terms)
        (self.host,) = self.world.hosts
        self.numbers = count()
        self.kinds = {}

    def pods(self):
        return self.world.api.find(POD, self.world.namespace)

    def terms_of(self, pod):
        """DRA may serve a classic pod, with whatever the GPU offers to claims."""
        if not (name := extended_claim_name(pod)):
            return self.kinds[ref_of(pod).name]
        devices = allocated_devices(self.world.api.get(CLAIM, name, self.world.namespace))
        return "share" if all(device.shared for device in devices) else "claim"

    @rule(resource=st.sampled_from([GPU, SHARED]), in_init=st.booleans())
    def classic_pod_comes(self, resource, in_init):
        self.kinds[name := f"classic-{next(self.numbers)}"] = resource
        self.world.apply([manifests.pod_asking(name, resource, in_init=in_init)])

    @rule(shared=st.booleans())
    def claim_pod_comes(self, shared):
        self.kinds[name := f"claim-{next(self.numbers)}"] = "share" if shared else "claim"
        selector = f"{'' if shared else '!'}has(device.attributes['gpu.nvidia.com'].replicas)"
        self.world.apply(manifests.pod_with_own_claim(name, manifests.claim_spec(selector=selector)))

    @precondition(lambda self: self.kinds)
    @rule(data=st.data())
    def pod_goes(self, data):
        del self.kinds[name := data.draw(st.sampled_from(sorted(self.kinds)))]
        self.world.delete(POD, name)
        settle(self.world)

    @rule(terms=st.lists(TERMS, min_size=GPUS, max_size=GPUS))
    def config_changes(self, terms):
        self.terms = terms
        write_config(Path(self.directory.name), None, config(*terms))
        settle(self.world)

    @rule(mishap=st.sampled_from(["kill_agent", "restart_kubelet", "reboot"]))
    def something_restarts(self, mishap):
        getattr(self.host, mishap)()
        if mishap != "restart_kubelet":
            self.host.start_agent()
        settle(self.world)

    @invariant()
    def a_gpu_is_held_on_one_set_of_terms(self):
        holders = defaultdict(list)
        for pod in self.pods():
            held_in = "init" if pod["spec"].get("initContainers") else "main"
            try:
                gpus = self.world.gpus_seen(pod, held_in)
            except AssertionError:
                continue  # It has not started.
            for gpu in gpus:
                holders[gpu].append(self.terms_of(pod))
        for kinds in holders.values():
            assert len(kinds) == 1 or kinds in ([SHARED] * 2, ["share"] * 2)

    @invariant()
    def every_scheduled_pod_starts(self):
        for pod in self.pods():
            assert not (pod["spec"].get("nodeName") and dig(pod, "status", "reason")), pod["status"]

    def teardown(self):
        """Once the pods have gone, every GPU is where the config wants it."""
        with self.directory:
            for pod in self.pods():
                self.world.delete(POD, ref_of(pod).name)
            settle(self.world)
            node = self.world.api.find(NODE)[0]
            units = sum(map(int, (dig(node, "status", "allocatable") or {}).values()))
            assert units == sum(1 + shared for api, shared in self.terms if api == "device-plugin")
            gpus = {name[: len("gpu-0")] for name in dra_devices(self.world)}
            assert gpus == {f"gpu-{index}" for index, (api, _) in enumerate(self.terms) if api == "dra"}


TestChurn = Churn.TestCase
TestChurn.settings = settings(max_examples=25, stateful_step_count=20)


@pytest.mark.long
class TestLongChurn(Churn.TestCase):
    settings = settings(max_examples=150, stateful_step_count=30)


def test_an_unlabelled_mixed_node_starts_every_time_with_the_same_labels(tmp_path):
    write_config(tmp_path, None, config(("device-plugin", True)))
    world = EmbeddedWorld()
    world.use_configs(tmp_path)
    world.add_node("node", "a100-40gb:2,p4,a100-40gb:2")
    before, (host,) = world.api.get(NODE, "node"), world.hosts
    for _ in range(50):
        host.kill_agent()
        host.start_agent()
        settle(world)
        after = world.api.get(NODE, "node")
        assert (after["metadata"]["labels"], after["status"]) == (
            before["metadata"]["labels"],
            before["status"],
        )
    assert before["status"]["allocatable"][SHARED] == "2"


def kubelet_is_down():
    raise Unreachable(Code.HOLDERS_UNKNOWN, "The kubelet is down", "Start it")


@pytest.mark.parametrize("answer", [kubelet_is_down, list], ids=["no answer", "not all pods yet"])
@pytest.mark.parametrize("already_waiting", [False, True])
def test_a_restarting_kubelet_cannot_end_a_lease(tmp_path, monkeypatch, answer, already_waiting):
    world = world_with(tmp_path, ("device-plugin", False))
    world.apply([manifests.pod_asking("holder", GPU)])
    write_config(tmp_path, None, config(("dra", False)))
    if already_waiting:
        settle(world)

    monkeypatch.setattr(world.hosts[0].agent.pod_resources, "pod_devices", answer)
    settle(world)
    assert dra_devices(world) == []

    world.delete(POD, "holder")
    settle(world)
    assert dra_devices(world) == ["gpu-0"]


def test_a_gpu_that_has_moved_is_not_taken_back_on_old_news(tmp_path, monkeypatch):
    """The live agent asks for holders less often than it offers."""
    world = world_with(tmp_path, ("device-plugin", False), ("device-plugin", False))
    world.apply([manifests.pod_asking("leaver", GPU), manifests.pod_asking("stayer", GPU)])
    write_config(tmp_path, None, config(("dra", False), ("dra", False)))
    settle(world)

    holders = world.hosts[0].agent.pod_device_tracker
    monkeypatch.setattr(holders, "_kubelet", SimpleNamespace(pod_devices=lambda: holders.pod_devices))
    world.delete(POD, "leaver")
    settle(world)
    for _ in range(5):
        world.hosts[0].take_turn()
        assert len(dra_devices(world)) == 1


def test_a_claim_keeps_its_gpu_through_a_reboot_though_the_config_has_excluded_it(tmp_path):
    world = world_with(tmp_path, ("dra", False))
    world.apply(manifests.pod_with_own_claim("stayer", manifests.claim_spec()))
    write_config(tmp_path, None, config(("none", False)))
    settle(world)
    world.hosts[0].reboot()
    world.hosts[0].start_agent()
    settle(world)
    assert len(world.gpus_seen(world.api.get(POD, "stayer", world.namespace), "main")) == 1
    assert dra_devices(world) == []


@pytest.mark.parametrize("before", [("device-plugin", False), ("device-plugin", True), ("dra", False)])
@pytest.mark.parametrize("after", [("device-plugin", False), ("dra", False), ("dra", True), ("none", False)])
def test_a_gpu_without_pods_moves_without_a_warning(tmp_path, before, after):
    world = world_with(tmp_path, before)
    write_config(tmp_path, None, config(after))
    settle(world)
    (gpu,) = read_report(world.api.get(NODE, "node")).gpus
    assert (gpu.api, gpu.replicas > 1, gpu.problem) == (*after, None)
    assert [event["message"] for event in world.api.find(EVENT)] == []
