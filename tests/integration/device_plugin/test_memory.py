"""The device-plugin API of the in-memory cluster, with a stand-in for the agent."""

import re

import pytest

from adapters.cel.selectors import CelSelectors
from adapters.k8s.api import CLAIM, DEVICE_CLASS, NODE, POD, SLICE, dig
from adapters.k8s.codecs.claim_specs import built_in_classes
from adapters.k8s.memory.cluster import MemoryCluster
from adapters.k8s.memory.warnings import manifest_warnings, unsimulated_notes
from core.errors import BadInput, Code, GpudraError, Refusal
from core.model.claim import PreparedDevice
from core.model.device_plugin import ContainerAllocation, PluginDevice
from core.model.document import Document
from core.model.resource_slice import DRIVER_NAME
from core.scheduling.allocator.allocator import Allocator

GPU, SHARED = "nvidia.com/gpu", "nvidia.com/gpu.shared"
REFUSAL = Refusal(Code.DEVICE_HELD, "A claim holds it", "Wait")
CLAIMS = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "claim"}]}
A_CLAIM = {
    "apiVersion": "resource.k8s.io/v1",
    "kind": "ResourceClaim",
    "metadata": {"name": "claim"},
    "spec": {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": DRIVER_NAME}}]}},
}


class Rig:
    """A cluster of one node, and that node's Host. It prefers the last units of the list."""

    def __init__(self):
        selectors = CelSelectors()
        self.cluster = MemoryCluster(Allocator(selectors), selectors.check)
        self.cluster.add_node("n", self)
        self.api, self.manager = self.cluster.api, self.cluster.device_manager("n")
        self.asked, self.allocated, self.refused = [], [], set()
        self.apply(*built_in_classes())

    def prefer(self, _resource, available, required, size):
        self.asked.append((list(available), list(required), size))
        return list(dict.fromkeys([*required, *reversed(available)]))[:size]

    def allocate(self, _resource, device_ids):
        if self.refused.intersection(device_ids):
            raise REFUSAL
        self.allocated.append(list(device_ids))
        return ContainerAllocation(cdi_ids=tuple(device_ids))

    def granted_gpus(self, grant):
        return list(grant.cdi_ids)

    def prepare(self, _ref):
        return [PreparedDevice("gpu", "n", "gpu-9", "claimed")]

    def unprepare(self, _uid):
        pass

    def visible_gpus(self, devices):
        return [device.cdi_id for _, device in devices]

    def offer(self, healthy, unhealthy="", resource=GPU):
        self.manager.advertise(
            {resource: [PluginDevice(name, name in healthy) for name in healthy + unhealthy]}
        )

    def offer_through_dra(self):
        device = {"name": "gpu-9", "attributes": {"type": {"string": "gpu"}}}
        pool = {"name": "n", "generation": 1, "resourceSliceCount": 1}
        spec = {"nodeName": "n", "driver": DRIVER_NAME, "pool": pool, "devices": [device]}
        self.api.create(SLICE, {"metadata": {"name": "n"}, "spec": spec})

    def apply(self, *bodies):
        self.cluster.apply(Document("in.yaml", body) for body in bodies)
        self.cluster.settle(lambda: False)

    def delete(self, name):
        self.cluster.delete(POD, name, "default")
        self.apply()

    def status(self, name="p"):
        return self.api.get(POD, name, "default")["status"]

    def seen(self, name="p"):
        return self.cluster.gpus_seen(self.api.get(POD, name, "default"))

    def amounts(self, resource=GPU):
        return [
            dig(self.api.get(NODE, "n"), "status", field, resource) for field in ("capacity", "allocatable")
        ]

    def held(self):
        return [(held.pod, held.device_id) for held in self.manager.pod_devices()]


@pytest.fixture
def rig():
    return Rig()


def container(name="main", gpus=1, resources=None, **more):
    return {"name": name, "image": "i", "resources": {"limits": {GPU: gpus}, **(resources or {})}, **more}


def pod(*containers, name="p", **spec):
    spec = {"containers": list(containers) or [container()], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def test_the_node_counts_unhealthy_units_in_capacity_only_and_a_dropped_resource_as_0(rig):
    rig.offer("ab", unhealthy="c")
    assert rig.amounts() == ["3", "2"]

    rig.offer("abcd", resource=SHARED)
    revision = rig.api.revision
    rig.offer("abcd", resource=SHARED)

    assert (rig.amounts(), rig.amounts(SHARED), rig.api.revision) == (["0", "0"], ["4", "4"], revision)


def test_a_pod_waits_for_a_unit_and_gets_the_one_that_is_freed(rig):
    rig.offer("ab", unhealthy="c")
    rig.apply(pod(name="first"), pod(name="second"), pod())

    assert rig.held() == [("first", "b"), ("second", "a")]
    assert f"asks for 1 {GPU}, and it has 3, with 2 in use and 1 unhealthy" in rig.status()["message"]
    rig.delete("first")
    assert (rig.status()["phase"], rig.seen()) == ("Running", {"main": ["b"]})


@pytest.mark.parametrize("advice", [["unknown", "c"], REFUSAL])
def test_advice_that_cannot_be_followed_fails_no_pod(rig, advice):
    def prefer(*_):
        if advice is REFUSAL:
            raise advice
        return advice

    rig.prefer = prefer
    rig.offer("ab", unhealthy="c")
    rig.apply(pod())

    assert rig.seen() == {"main": ["a"]}


def test_containers_reuse_an_init_containers_units_but_not_a_sidecars(rig):
    rig.offer("abcd")
    init = [container("side", restartPolicy="Always", command=["sleep"]), container("init")]
    rig.apply(pod(container(gpus=2), initContainers=init), pod(name="other"), pod(name="late"))

    assert rig.seen() == {"side": ["d"], "init": ["c"], "main": ["c", "b"]}
    assert rig.asked[2] == (["a", "b", "c"], ["c"], 2)
    assert [device_id for name, device_id in rig.held() if name == "p"] == ["d", "c", "b"]
    assert [rig.status(name)["phase"] for name in ("other", "late")] == ["Running", "Pending"]


def test_a_sleeping_init_container_holds_units_that_the_kubelet_does_not_list(rig):
    rig.offer("a")
    init = container("init", command=["sh", "-c", "sleep 99"])
    rig.apply(pod(container(gpus=0), initContainers=[init]), pod(name="direct", nodeName="n"))
    rig.delete("direct")
    rig.apply(pod(name="other"))

    assert (rig.status()["phase"], rig.seen(), rig.held()) == ("Pending", {"init": ["a"]}, [])
    assert "with 1 in use" in rig.status("other")["message"]
    assert "is assumed to never end" in unsimulated_notes(rig.api)[0]


def test_a_container_sees_its_claims_and_its_units(rig):
    rig.offer("a")
    rig.offer_through_dra()
    rig.apply(A_CLAIM, pod(container(resources={"claims": [{"name": "gpu"}]}), **CLAIMS))

    assert rig.seen() == {"main": ["claimed", "a"]}


def test_a_refused_pod_fails_for_good_and_holds_nothing(rig):
    rig.offer("ab")
    rig.offer_through_dra()
    rig.refused = {"a"}
    rig.apply(A_CLAIM, pod(container("one"), container("two"), **CLAIMS))
    rig.refused = set()
    rig.cluster.restart_kubelet("n", rebooted=True)
    rig.offer("ab")
    rig.apply(pod(container(gpus=2), name="next"))

    assert (rig.status()["phase"], rig.status()["reason"]) == ("Failed", "UnexpectedAdmissionError")
    assert str(REFUSAL) in rig.status()["message"]
    assert rig.held() == [("next", "b"), ("next", "a")]
    assert "status" not in rig.api.get(CLAIM, "claim", "default")


def test_a_pod_that_names_its_node_fails_if_too_few_units_are_healthy(rig):
    rig.offer("a", unhealthy="b")
    rig.apply(pod(container(gpus=2), nodeName="n"))

    assert rig.status()["phase"] == "Failed"
    assert f"asks for 2 {GPU}, and the node has 1 free" in rig.status()["message"]


def test_a_pod_that_names_a_node_without_the_plugin_runs_without_a_gpu(rig):
    rig.apply(pod(nodeName="n"))

    assert rig.seen() == {"main": []}
    assert f"{GPU} has no effect" in manifest_warnings(rig.api)[0]


def test_a_deployments_rejected_pods_are_replaced_only_a_few_times(rig):
    rig.offer("a")
    rig.refused = {"a"}
    labels = {"app": "a"}
    template = {"metadata": {"labels": labels}, "spec": pod()["spec"]}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    rig.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d"}, "spec": spec})

    assert [body["status"]["phase"] for body in rig.api.find(POD)] == ["Failed"] * 4


@pytest.mark.parametrize("rebooted", [False, True])
def test_pods_keep_their_units_unasked_while_nothing_new_lands_before_the_plugin_is_back(rig, rebooted):
    rig.offer("ab")
    rig.apply(pod())
    rig.cluster.restart_kubelet("n", rebooted)
    rig.apply(pod(name="new"))

    assert (rig.seen(), rig.allocated, rig.amounts()) == ({"main": ["b"]}, [["b"]], ["2", "0"])
    assert rig.status("new")["phase"] == "Pending"
    rig.offer("ab")
    rig.apply()
    assert rig.held() == [("p", "b"), ("new", "a")]


def offer_through_dra_unnamed(rig):
    rig.api.patch(DEVICE_CLASS, DRIVER_NAME, "", {"spec": {"extendedResourceName": None}})
    rig.offer_through_dra()


@pytest.mark.parametrize(
    ("arrange", "asker", "message"),
    [
        (offer_through_dra_unnamed, pod(), r"through DRA, and no DeviceClass .*--api device-plugin"),
        (lambda rig: rig.offer("a"), pod(container(gpus=0), **CLAIMS), r"device-plugin API.*--api dra"),
        (lambda rig: rig.offer("abcd", resource=SHARED), pod(), f"has no {GPU}, only 4 {SHARED}"),
        (lambda rig: rig.offer("ab"), pod(container("a", 2), container("b")), "asks for 3 .* at most 2"),
        (lambda rig: rig.offer("ab"), pod(initContainers=[container("a", 3)]), "asks for 3 .* at most 2"),
        (Rig.offer_through_dra, pod(container(resources={"limits": {"a.org/x": 1}})), "Add a node that has"),
    ],
)
def test_a_pod_that_fits_nowhere_is_told_why_and_what_would_help(rig, arrange, asker, message):
    arrange(rig)
    rig.apply(A_CLAIM, asker)

    assert rig.status()["phase"] == "Pending"
    assert re.search(message, rig.status()["message"])


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"limits": {GPU: 0.5}}, "whole number.*configure replicas"),
        ({"limits": {GPU: "1500m"}}, "whole number"),
        ({"limits": {GPU: -1}}, "0 or more"),
        ({"requests": {GPU: 2}}, "must equal its limit"),
        ({"limits": {}, "requests": {GPU: 1}}, "has no limit"),
    ],
)
def test_amounts_that_a_real_server_refuses_are_refused(rig, resources, message):
    with pytest.raises(BadInput, match=message):
        rig.apply(pod(container(resources=resources)))


def test_a_pods_limits_may_be_spelt_anew_but_not_changed(rig):
    rig.apply(pod(), pod(container(gpus="1000m", resources={"requests": {GPU: "1"}})))

    with pytest.raises(BadInput, match="cannot be changed"):
        rig.apply(pod(container(gpus=2)))


def test_settling_goes_on_while_an_agent_waits_but_always_ends(rig):
    rig.apply(pod())
    turns = iter(range(1000))

    def patient_agent():
        if next(turns) == 10:
            rig.offer("a")
        return True

    rig.cluster.settle(patient_agent)

    assert rig.status()["phase"] == "Running"
    assert next(turns) < 50
    with pytest.raises(GpudraError, match="still changing"):
        rig.cluster.settle(lambda: not rig.api.patch(NODE, "n", "", {}))
