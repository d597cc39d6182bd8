"""Objects that an API server takes or refuses. A refused one comes with the field that the refusal names."""

from dataclasses import dataclass

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, DEVICE_CLASS, SLICE, TAINT_RULE, Kind
from adapters.k8s.memory.api_server import merge

DRIVER, UID = "rules.example.com", "0f6a1c2e-3b4d-4e5f-8a9b-0c1d2e3f4a5b"
TAINT = {"key": "example.com/broken", "effect": "NoSchedule"}
RESULT = {"request": "gpu", "driver": DRIVER, "pool": "node", "device": "gpu-0"}
CONDITION = {"type": "Ready", "status": "True", "reason": "Ok", "lastTransitionTime": "2026-01-02T03:04:05Z"}
USER = {"apiGroup": "example.com", "resource": "things", "name": "a", "uid": "a"}
ON_NODE = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node"]}]}


@dataclass(frozen=True)
class Write:
    """The last of the patches is judged, or else the body's creation."""

    kind: Kind
    body: dict
    patches: tuple[dict, ...] = ()

    def then(self, *patches):
        return Write(self.kind, self.body, (*self.patches, *patches))


def new(kind, spec, **metadata):
    return Write(kind, {"kind": kind.name, "metadata": {"name": "judged", **metadata}, "spec": spec})


def slice_of(metadata=None, **spec):
    pool = {"name": "node", "generation": 1, "resourceSliceCount": 1}
    return new(SLICE, merge({"driver": DRIVER, "nodeName": "node", "pool": pool}, spec), **metadata or {})


def devices(count, **fields):
    return [{"name": f"gpu-{number}", **fields} for number in range(count)]


def device(**fields):
    return slice_of(devices=devices(1, **fields))


def attribute(name="a", **value):
    return device(attributes={name: value})


def named(count, value, prefix="a"):
    return {f"{prefix}{number}": value for number in range(count)}


def policy(shareable=True, **fields):
    capacity = {"a": {"value": "10", "requestPolicy": fields}}
    return device(capacity=capacity, allowMultipleAllocations=shareable)


def ranged(default, **bounds):
    return policy(default=default, validRange=bounds)


def sets(count, counters, field="name"):
    return [{field: f"set-{number}", "counters": named(counters, {"value": "1"})} for number in range(count)]


def uses(count, counters):
    return sets(count, counters, "counterSet")


def selected(*terms):
    return slice_of(nodeName=None, nodeSelector={"nodeSelectorTerms": list(terms)})


def expression(key="a", operator="In", values=("b",)):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def per_device(**fields):
    return slice_of(nodeName=None, perDeviceNodeSelection=True, devices=devices(1, **fields))


def binding(ready, failed):
    return device(bindingConditions=list(ready), bindingFailureConditions=list(failed))


def resource(name):
    return new(DEVICE_CLASS, {"extendedResourceName": name})


def rule(taint=TAINT, **selector):
    return new(TAINT_RULE, {"taint": taint, "deviceSelector": {"driver": DRIVER, **selector}})


def claim(ask=None, **more):
    requests = [{"name": "gpu", "exactly": {"deviceClassName": "a", **(ask or {})}}]
    return new(CLAIM, {"devices": {"requests": requests, **more}})


def opaque(driver=DRIVER, parameters=None, **more):
    return {"opaque": {"driver": driver, "parameters": {} if parameters is None else parameters}, **more}


def alternatives(count):
    return [{"name": f"a{number}", "deviceClassName": "a"} for number in range(count)]


def allocation(results=1, config=(), node=ON_NODE, **result):
    allocated = {"results": [{**RESULT, **result}] * results, "config": list(config)}
    return {"devices": allocated, "nodeSelector": {"nodeSelectorTerms": [node] if node else []}}


def status(**fields):
    return claim().then({"status": {"allocation": allocation(), **fields}})


def allocated(**fields):
    return status(allocation=allocation(**fields))


def entry(**fields):
    return {"driver": DRIVER, "pool": "node", "device": "gpu-0", **fields}


def reported(**fields):
    return status(devices=[entry(**fields)])


def condition(**fields):
    return reported(conditions=[merge(CONDITION, fields)])


OWNER = {"apiVersion": "v1", "kind": "Node", "name": "a", "uid": UID, "controller": True}
SELECTOR = {"cel": {"expression": "true"}}
DEVICE, ASK = "spec.devices[0]", "spec.devices.requests[0].exactly"
POLICY, RESULTS = f"{DEVICE}.capacity[a].requestPolicy", "status.allocation.devices.results"

TAKEN = [
    slice_of(),
    slice_of(devices=[], driver="Rules.Example.com", pool={"name": "a.b/c", "generation": 0}),
    slice_of(devices=devices(128), nodeName=".".join(["a" * 100, "b" * 152])),
    slice_of({"ownerReferences": [OWNER], "labels": {"a.b/c_D": ""}}, nodeName=None, allNodes=True),
    selected(expression()),
    per_device(nodeName="node"),
    device(attributes=named(31, {"int": -(2**63)}), capacity={"a": {"value": "1Gi"}}),
    attribute(f"{'D' * 63}/{'_' * 32}", string="é" * 32),
    attribute(version="1.2.3-rc.1+build.05"),
    attribute(bool=False),
    attribute(string=""),
    device(taints=[TAINT] * 4),
    policy(default="11"),
    policy(default="2", validValues=["1", "2", "10"]),
    ranged("4", min="1", max="10", step="3"),
    ranged("0", min="0"),
    binding("abcd", "efgh"),
    slice_of(sharedCounters=sets(1, 32)),
    slice_of().then({"spec": {"pool": {"generation": 2}, "devices": devices(1)}}),
    resource("example.com/mig-1g.10gb"),
    new(DEVICE_CLASS, {"selectors": [SELECTOR] * 32, "config": [opaque()] * 32}),
    rule(pool="a/b", device="gpu-0"),
    new(TAINT_RULE, {"taint": {**TAINT, "effect": "NoExecute", "value": "Xid_79"}}),
    claim({"tolerations": [{"operator": "Exists"}, {"key": "a", "value": "b", "effect": "NoExecute"}] * 9}),
    claim({"count": 0, "capacity": {"requests": {"memory": "1Gi"}}}),
    claim(constraints=[{"distinctAttribute": "a.b/c", "requests": ["gpu"]}]),
    claim(requests=[{"name": "a", "firstAvailable": alternatives(8)}], config=[opaque(requests=["a/a7"])]),
    allocated(results=32, config=[opaque(source="FromClass", requests=["gpu"])] * 64),
    status(reservedFor=[{**USER, "uid": str(number)} for number in range(256)]),
    status(allocation=allocation(shareID=UID), devices=[entry(shareID=UID, data={"uuid": "GPU-1"})]),
    reported(conditions=[{**CONDITION, "type": f"a.b/C{number}"} for number in range(8)]),
    reported(networkData={"ips": ["192.0.2.1/24", "2001:db8::1/64"]}),
    reported().then({"status": {"allocation": None}}),
    status().then({"status": {"reservedFor": [USER]}}),
]

REFUSED = [
    ("metadata.name", slice_of({"name": "A"})),
    ("metadata.labels", slice_of({"labels": {"a": "b c"}})),
    ("metadata.annotations", slice_of({"annotations": {"a/b/c": ""}})),
    ("metadata.finalizers", slice_of({"finalizers": ["a b"]})),
    ("metadata.ownerReferences", slice_of({"ownerReferences": [{**OWNER, "uid": ""}]})),
    ("metadata.ownerReferences", slice_of({"ownerReferences": [OWNER, {**OWNER, "uid": "b"}]})),
    *(("spec.driver", slice_of(driver=name)) for name in (None, "a_b", "a" * 64)),
    *(("spec.pool.name", slice_of(pool={"name": name})) for name in ("", "a//b", "A", "a/" * 127 + "a")),
    ("spec.pool.generation", slice_of(pool={"generation": -1})),
    ("spec.pool.resourceSliceCount", slice_of(pool={"resourceSliceCount": 0})),
    ("spec: ", slice_of(nodeName=None)),
    ("spec: ", slice_of(allNodes=True)),
    ("spec.allNodes", slice_of(allNodes=False)),
    *(("spec.nodeName", slice_of(nodeName=name)) for name in ("", "a.-b", "a" * 254)),
    ("spec.nodeSelector.nodeSelectorTerms", selected()),
    ("spec.nodeSelector.nodeSelectorTerms", selected(expression(), expression())),
    ("matchExpressions[0].key", selected(expression("a b"))),
    ("matchExpressions[0].values[0]", selected(expression(values=["a b"]))),
    ("matchExpressions[0]", selected(expression(operator="Exists"))),
    ("matchFields[0].key", selected({"matchFields": expression()["matchExpressions"]})),
    (f"{DEVICE}: ", per_device()),
    (f"{DEVICE}: ", device(nodeName="node")),
    ("spec.devices: ", slice_of(devices=devices(129))),
    ("spec.devices[1]", slice_of(devices=devices(1) * 2)),
    *((f"{DEVICE}.name", slice_of(devices=[{"name": name}])) for name in ("", "gpu.0", "a" * 64, "a\n")),
    (f"{DEVICE}: ", device(attributes=named(32, {"int": 0}), capacity={"a": {"value": "1"}})),
    *((f"{DEVICE}.attributes", attribute(it, int=1)) for it in ("a-b", "1a", "a" * 33, "/a", "a/", "a_b/c")),
    (f"{DEVICE}.attributes", attribute(f"{'d' * 64}/a", int=1)),
    (f"{DEVICE}.attributes[a]", attribute()),
    (f"{DEVICE}.attributes[a]", attribute(int=0, bool=False)),
    (f"{DEVICE}.attributes[a].string", attribute(string="é" * 33)),
    *(
        (f"{DEVICE}.attributes[a].version", attribute(version=text))
        for text in ("535.104.05", "1.2", "v1.2.3", "1.2.3-01", "1.2.3-a..b", "1.2.3+", f"1.2.3-{'a' * 59}")
    ),
    ("int", attribute(int=2**63)),
    ("int", attribute(int=True)),
    ("string", attribute(string=1)),
    (f"{DEVICE}.capacity", device(capacity={"a-b": {"value": "1"}})),
    ("quantit", device(capacity={"a": {"value": "1GB"}})),
    (POLICY, policy(shareable=False, default="1")),
    (POLICY, policy(default="1", validValues=["1"], validRange={"min": "1"})),
    (f"{POLICY}.default", policy(validValues=["1"])),
    (f"{POLICY}.default", policy(validRange={"min": "1"})),
    (f"{POLICY}.validValues[1]", policy(default="1", validValues=["2", "1"])),
    (f"{POLICY}.validValues[1]", policy(default="1", validValues=["1", "1"])),
    (f"{POLICY}.validValues[1]", policy(default="1", validValues=["1", "11"])),
    (f"{POLICY}.validValues: ", policy(default="3", validValues=["1", "2"])),
    (f"{POLICY}.validValues: ", policy(default="1", validValues=list(map(str, range(11))))),
    (f"{POLICY}.validRange.min", ranged("1", max="2")),
    (f"{POLICY}.validRange.min", ranged("11", min="11")),
    (f"{POLICY}.validRange.max", ranged("1", min="1", max="11")),
    (f"{POLICY}.validRange.max", ranged("2", min="2", max="1")),
    (f"{POLICY}.validRange.", ranged("1", min="2")),
    (f"{POLICY}.validRange.", ranged("3", min="1", max="2")),
    (f"{POLICY}.validRange.step", ranged("10", min="10", step="1")),
    (f"{POLICY}.validRange.step", ranged("2", min="1", step="2")),
    (f"{POLICY}.validRange.step", ranged("1", min="1", max="4", step="2")),
    (f"{DEVICE}.taints: ", device(taints=[TAINT] * 17)),
    (f"{DEVICE}.taints[0].key", device(taints=[{**TAINT, "key": ""}])),
    (f"{DEVICE}.taints[0].value", device(taints=[{**TAINT, "value": "Xid 79"}])),
    (f"{DEVICE}.taints[0].effect", device(taints=[{**TAINT, "effect": "PreferNoSchedule"}])),
    (f"{DEVICE}.bindingConditions: ", binding("abcde", "f")),
    (f"{DEVICE}.bindingConditions: ", binding("", "f")),
    (f"{DEVICE}.bindingFailureConditions: ", binding("a", "")),
    (f"{DEVICE}.bindingConditions[0]", binding("-", "f")),
    (f"{DEVICE}.bindingConditions[1]", binding("aa", "f")),
    (f"{DEVICE}.bindingFailureConditions[0]", binding("a", "a")),
    ("spec.sharedCounters[1]", slice_of(sharedCounters=sets(1, 1) * 2)),
    ("spec.sharedCounters[0].counters", slice_of(sharedCounters=sets(1, 0))),
    ("spec.sharedCounters", slice_of(sharedCounters=sets(1, 33))),
    ("spec.sharedCounters[0].counters", slice_of(sharedCounters=[{"name": "a", "counters": {"A": {}}}])),
    (f"{DEVICE}.consumesCounters[1]", device(consumesCounters=uses(1, 1) * 2)),
    ("spec.driver", slice_of().then({"spec": {"driver": "other.example.com"}})),
    ("spec.nodeName", slice_of().then({"spec": {"nodeName": "other"}})),
    ("spec.pool.name", slice_of().then({"spec": {"pool": {"name": "other"}}})),
    *(
        ("spec.extendedResourceName", resource(name))
        for name in ("", "gpu", "a.kubernetes.io/b", "requests.a/b", "a/1g.10gb+me", f"a/{'b' * 64}")
    ),
    ("spec.selectors", new(DEVICE_CLASS, {"selectors": [SELECTOR] * 33})),
    ("spec.config", new(DEVICE_CLASS, {"config": [opaque()] * 33})),
    ("spec.config[0].opaque.driver", new(DEVICE_CLASS, {"config": [opaque("a b")]})),
    ("spec.config[0].opaque.parameters", new(DEVICE_CLASS, {"config": [opaque(parameters=[])]})),
    ("spec.deviceSelector.pool", rule(pool="")),
    ("spec.deviceSelector.device", rule(device="GPU-0")),
    ("spec.deviceSelector.driver", rule(driver="a b")),
    ("spec.taint.effect", rule({"key": "a"})),
    ("spec.taint.key", rule({**TAINT, "key": "a/b/c"})),
    (f"{ASK}.selectors", claim({"selectors": [SELECTOR] * 33})),
    (f"{ASK}.tolerations[0].value", claim({"tolerations": [{"operator": "Exists", "value": "a"}]})),
    (f"{ASK}.tolerations[0].operator", claim({"tolerations": [{"operator": "Gt"}]})),
    (f"{ASK}.tolerations[0].effect", claim({"tolerations": [{"effect": "PreferNoSchedule"}]})),
    (f"{ASK}.tolerations[0].key", claim({"tolerations": [{"key": "a b"}]})),
    ("firstAvailable", claim(requests=[{"name": "a", "firstAvailable": alternatives(9)}])),
    ("spec.devices.constraints: ", claim(constraints=[{"matchAttribute": "a/b"}] * 33)),
    ("constraints[0].matchAttribute", claim(constraints=[{"matchAttribute": "a/b-c"}])),
    ("config[0].requests[1]", claim(config=[opaque(requests=["gpu", "gpu"])])),
    ("spec: ", claim().then({"spec": {"devices": {"config": [opaque()]}}})),
    ("spec.metadata.labels", new(CLAIM_TEMPLATE, {"metadata": {"labels": {"a": "-"}}, "spec": {}})),
    (f"{RESULTS}: ", allocated(results=33)),
    (f"{RESULTS}[0].request", allocated(request="other")),
    (f"{RESULTS}[0].driver", allocated(driver="")),
    (f"{RESULTS}[0].pool", allocated(pool="A")),
    (f"{RESULTS}[0].device", allocated(device="gpu.0")),
    (f"{RESULTS}[0].shareID", allocated(shareID=UID.upper())),
    (f"{RESULTS}[0].bindingFailureConditions", allocated(bindingConditions=["a"])),
    ("status.allocation.devices.config: ", allocated(config=[opaque(source="FromClaim")] * 65)),
    ("config[0].source", allocated(config=[opaque(source="FromPod")])),
    ("config[0].requests", allocated(config=[opaque(source="FromClaim", requests=["other"])])),
    ("status.allocation.nodeSelector", allocated(node=None)),
    ("status.allocation: ", status().then({"status": {"allocation": allocation(device="gpu-1")}})),
    (
        "status.allocation: ",
        status().then({"status": {"allocation": {"allocationTimestamp": "2026-01-02T03:04:05Z"}}}),
    ),
    ("status.reservedFor: ", claim().then({"status": {"reservedFor": [USER]}})),
    ("status.reservedFor: ", status(reservedFor=[{**USER, "uid": str(number)} for number in range(257)])),
    ("status.reservedFor[1]", status(reservedFor=[USER] * 2)),
    ("status.reservedFor[0].name", status(reservedFor=[{**USER, "name": ""}])),
    ("status.devices[0]: ", reported(device="gpu-1")),
    ("status.devices[0]: ", reported(shareID=UID)),
    ("status.devices[0]: ", status(allocation=allocation(shareID=UID), devices=[entry()])),
    ("status.devices[1]", status(devices=[entry()] * 2)),
    ("status.devices[0].data", reported(data="text")),
    ("status.devices[0].data", reported(data={"a": "b" * 10240})),
    ("conditions: ", reported(conditions=[{**CONDITION, "type": f"C{number}"} for number in range(9)])),
    ("conditions[1]", reported(conditions=[CONDITION] * 2)),
    ("conditions[0].type", condition(type="a b")),
    ("conditions[0].status", condition(status="true")),
    *(("conditions[0].reason", condition(reason=text)) for text in (None, "Xid 79", "A" * 1025)),
    ("conditions[0].lastTransitionTime", condition(lastTransitionTime=None)),
    ("conditions[0].observedGeneration", condition(observedGeneration=-1)),
    ("conditions[0].message", condition(message="a" * 32769)),
    ("networkData.ips[0]", reported(networkData={"ips": ["192.0.2.1"]})),
    ("networkData.interfaceName", reported(networkData={"interfaceName": "a" * 257})),
]

# Refused up to 1.34 and taken from 1.35.
LOOSENED = [
    (f"{DEVICE}.taints: ", device(taints=[TAINT] * 5)),
    (f"{DEVICE}.taints: ", device(taints=[TAINT] * 16)),
    ("spec.taint.effect", rule({**TAINT, "effect": "None"})),
    ("spec.sharedCounters: ", slice_of(sharedCounters=sets(8, 32))),
    ("consumesCounters[0].counterSet", slice_of(devices=devices(64, consumesCounters=uses(2, 32)))),
]
# Taken up to 1.34 and refused from 1.35.
TIGHTENED = [
    ("spec: ", slice_of(sharedCounters=sets(1, 1), devices=[])),
    ("spec: ", slice_of(sharedCounters=[], devices=devices(1))),
    ("spec: ", slice_of(sharedCounters=sets(1, 32), devices=devices(32, consumesCounters=uses(1, 32)))),
    ("spec.sharedCounters: ", slice_of(sharedCounters=sets(9, 1))),
    ("spec.devices: ", slice_of(devices=devices(65, taints=[TAINT]))),
    ("spec.devices: ", slice_of(sharedCounters=sets(1, 1), devices=devices(65, consumesCounters=uses(1, 1)))),
    (
        "consumesCounters: ",
        slice_of(sharedCounters=sets(3, 1), devices=devices(1, consumesCounters=uses(3, 1))),
    ),
]
REFUSED_BY_1_34 = [
    (
        "spec.devices: ",
        slice_of(sharedCounters=sets(1, 32), devices=devices(33, consumesCounters=uses(1, 32))),
    ),
    ("[0].counters", slice_of(sharedCounters=sets(1, 1), devices=devices(1, consumesCounters=uses(1, 2)))),
]


def partitions(name, **attributes):
    listed = devices(1, consumesCounters=uses(1, 1), attributes=attributes)
    return slice_of(partitionTypeAttribute=name, devices=listed)


def node_resource(name="cpu", **use):
    return device(capacity={"a": {"value": "1"}}, nodeAllocatableResources={name: use})


# No server that has these fields or rules can be run here.
TAKEN_BY_NEWEST = [
    device(attributes={"a": {"ints": list(range(47))}, "b": {"versions": ["1.2.3"]}}),
    partitions(f"{DRIVER}/profile", profile={"string": "1g.5gb"}),
    slice_of(skipNodeOperations=["NodePrepareResources", "NodeUnprepareResources"]),
    node_resource(mapping={"capacityKey": "a", "capacityMultiplier": "2"}, overhead={"perPod": "0"}),
]
REFUSED_BY_NEWEST = [
    (f"{DEVICE}: ", device(attributes={"a": {"ints": list(range(48))}, "b": {"bool": True}})),
    ("attributes[a].strings: ", attribute(strings=[])),
    ("attributes[a].versions[1]", attribute(versions=["1.2.3", "1"])),
    ("spec.devices: ", slice_of(devices=devices(65, attributes={"a": {"bools": [True]}}))),
    (f"{DEVICE}.attributes", attribute("a/b/c", int=1)),
    (f"{POLICY}.validRange.step", ranged("1", min="1", step="0")),
    (f"{POLICY}.validRange: ", ranged("1", min="-1", step="1")),
    ("nodeSelectorTerms", per_device(nodeSelector={"nodeSelectorTerms": [ON_NODE] * 2})),
    (f"attributes[{DRIVER}/profile]", partitions(f"{DRIVER}/profile", profile={"int": 1})),
    ("spec.partitionTypeAttribute", slice_of(partitionTypeAttribute="a/b")),
    ("spec.skipNodeOperations: ", slice_of(skipNodeOperations=["NodePrepareResources"])),
    ("spec.skipNodeOperations[0]", slice_of(skipNodeOperations=["All"])),
    ("nodeAllocatableResources[pods]", node_resource("pods", overhead={"perPod": "1"})),
    ("mapping: ", node_resource(mapping={"capacityKey": "a"})),
    ("mapping.capacityKey", node_resource(mapping={"capacityKey": "b", "capacityMultiplier": "1"})),
    ("mapping.deviceMultiplier", node_resource(mapping={"deviceMultiplier": "0"})),
    (f"{ASK}.capacity.requests", claim({"capacity": {"requests": {"a-b": "1"}}})),
]
