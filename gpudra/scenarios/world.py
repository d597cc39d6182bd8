"""The world that a scenario runs in, so that the same steps drive an embedded cluster and a real one.

The functions here read a world for the steps. Those that assert belong inside `world.eventually`.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Protocol, TypeVar

from adapters.fake_gpu.machine import SimulatedMachine
from adapters.fake_gpu.state import SimulatedGpu
from adapters.k8s.api import EVENT, NODE, POD, Api, Json, Kind, dig, ref_of
from adapters.k8s.codecs.node_annotations import read_report
from core.errors import BadInput, Code
from core.model.checkpoint import ClaimCheckpoint
from core.model.node_status import GpuReport
from core.model.quantity import parse_quantity
from core.model.releases import Release
from core.model.usage import NodeUsage
from core.text import some_of

T = TypeVar("T")


class ScenarioHost(Protocol):
    """Lets steps act on one node: its machine, its agent and its kubelet."""

    @property
    def name(self) -> str: ...

    @property
    def machine(self) -> SimulatedMachine: ...

    def start_agent(self) -> None: ...

    def kill_agent(self) -> None: ...

    def restart_kubelet(self) -> None: ...

    def reboot(self) -> None:
        """Reboot the node, and leave its agent stopped."""

    def checkpoints(self) -> Sequence[ClaimCheckpoint]:
        """Return the stored checkpoints, from this boot or any other."""


class World(Protocol):
    """Lets steps act on a cluster and observe it."""

    @property
    def api(self) -> Api: ...

    @property
    def namespace(self) -> str: ...

    @property
    def hosts(self) -> Sequence[ScenarioHost]: ...

    @property
    def node_aliases(self) -> Mapping[str, str]:
        """This has the scenario's name for each node that the cluster may call otherwise."""

    @property
    def applied(self) -> Sequence[Json]:
        """These are the manifests that the scenario has applied, in order."""

    @property
    def notes(self) -> list[str]:
        """Steps add what the report should say even if the scenario passes."""

    def namespace_for(self, named: str) -> str:
        """Return the namespace in which a manifest that names this one ends up."""

    def use_release(self, wanted: Release) -> None:
        """Model this Kubernetes release, or raise a Refusal. This comes before every other step."""

    def use_configs(self, directory: Path, default: str | None = None) -> None:
        """Have the nodes that are added later read their named configs from this directory."""

    def declare_layouts(self, file: Path | None) -> None:
        """Have the nodes that are added later follow MIG layouts: the built-in ones, and this file's."""

    def request_layout(self, node: str, name: str) -> None:
        """Name a MIG layout in the node's label."""

    def start_sampling(self) -> None:
        """Have the agents sample their GPUs, if they do not always. This comes before every step."""

    def add_node(self, name: str, spec: str, strict_tuning: bool = False) -> None:
        """Add a node with these GPUs and a running agent."""

    def apply(self, manifests: Sequence[Json]) -> None: ...

    def delete(self, kind: Kind, name: str, force: bool = False, namespace: str = "") -> None:
        """Delete an object without waiting. Unless forced, a pod stays until its node has released it."""

    def delete_applied(self, manifest: Json) -> None:
        """Delete the object of a manifest of any kind, and with it its pods, without waiting."""

    def owner_of(self, reference: Json) -> Json | None:
        """Return the reference to the owner of the object that an owner reference names, if it has one."""

    def gpus_seen(self, pod: Json, container: str) -> list[str]:
        """Return the UUIDs that `nvidia-smi -L` lists inside a running container."""

    def environment(self, pod: Json, container: str) -> dict[str, str]:
        """Return a running container's variables: at least those that came with its GPUs."""

    def ask_mps(self, pod: Json, container: str, command: str) -> str:
        """Return what `nvidia-cuda-mps-control` answers inside a running container."""

    def mps_daemons(self) -> list[str]:
        """Return the names of the MPS daemons on all nodes."""

    def product_names(self) -> dict[str, str]:
        """Return the product name of every GPU, real or simulated, by UUID."""

    def usage(self, node: str) -> NodeUsage:
        """Return what the node's agent reports of its GPUs' use. This belongs inside `eventually`."""

    def why_waiting(self, pod: Json) -> str:
        """Return all that the cluster has said about a pod that is not running."""

    def eventually(self, check: Callable[[], T]) -> T:
        """Let the cluster work until `check` raises nothing, or else raise its last failure."""


def host_of(world: World, node: str | None) -> ScenarioHost:
    """Return the node that the scenario calls by this name, or else its only node."""
    hosts = {scenario_name(world, host.name): host for host in world.hosts}
    assert hosts, "the scenario has no node yet; begin it with `Given a node with the GPUs`"
    names = some_of(list(hosts))
    if node is None:
        assert len(hosts) == 1, f'the scenario has the nodes {names}; end this step with `on node "<name>"`'
        return world.hosts[0]
    assert node in hosts, f"the scenario has no node {node}, only {names}"
    return hosts[node]


def scenario_name(world: World, node: str) -> str:
    """Return the scenario's name for a node of the cluster."""
    return world.node_aliases.get(node, node)


def simulated_gpu(world: World, node: str | None, index: int | str) -> SimulatedGpu:
    gpu = host_of(world, node).machine.state().find(str(index))
    assert gpu, f"the node has no GPU {index}"
    return gpu


def reported_gpu(world: World, node: str | None, gpu: str) -> GpuReport:
    report = read_report(world.api.get(NODE, host_of(world, node).name))
    gpus = [it for it in (report.gpus if report else ()) if it.index == int(gpu)]
    assert gpus, f"the node reports no GPU {gpu}"
    return gpus[0]


def condition(pod: Json, name: str) -> str | None:
    """Return the status of one of a pod's conditions.

    The phase says less: it stays Running while a rebooted node cannot start the pod again.
    """
    return next((c["status"] for c in dig(pod, "status", "conditions") or () if c["type"] == name), None)


def running_pod(world: World, name: str) -> Json:
    """Return a pod, and assert that it is ready. The name may be `namespace/name`."""
    namespace, _, bare = name.rpartition("/")
    pod = world.api.get(POD, bare, world.namespace_for(namespace) if namespace else world.namespace)
    assert condition(pod, "Ready") == "True", f"pod {name} is not running: {world.why_waiting(pod)}"
    return pod


def uuids_seen(world: World, pod_name: str, container: str | None = None) -> list[str]:
    pod = running_pod(world, pod_name)
    return world.gpus_seen(pod, container_of(pod, container))


def container_of(pod: Json, name: str | None) -> str:
    """Return the name of this container of the pod, or else of its first."""
    names: list[str] = [
        it["name"] for it in (*pod["spec"]["containers"], *(pod["spec"].get("initContainers") or ()))
    ]
    assert name in (None, *names), f"pod {ref_of(pod).name} has no container {name}, only {in_words(names)}"
    return name or names[0]


def controller_of(body: Json) -> Json | None:
    """Return the reference to the object's controller, or else to its first owner."""
    owners: list[Json] = body["metadata"].get("ownerReferences") or []
    return max(owners, key=lambda it: bool(it.get("controller")), default=None)


def products_seen(world: World, pod_name: str, container: str | None = None) -> list[str]:
    names = world.product_names()
    return [names.get(uuid, uuid) for uuid in uuids_seen(world, pod_name, container)]


def warnings_on(world: World, uid: str) -> list[Json]:
    """Return gpudra's own Warning events about an object."""
    events = world.api.find(EVENT, fields={"involvedObject.uid": uid, "type": "Warning"})
    return [event for event in events if dig(event, "source", "component") == "gpudra"]


def require_warning(world: World, uid: str, whose: str, reason: str) -> list[Json]:
    """Return gpudra's warnings about an object that have this reason, and assert that there is one."""
    events = warnings_on(world, uid)
    others = in_words(sorted({event["reason"] for event in events}), "")
    found = [event for event in events if event["reason"] == reason]
    assert found, f"{whose} has no warning {reason}" + (others and f", only {others}")
    return found


def require_told(whom: str, text: str, said: str) -> None:
    assert text in said, f'{whom} is not told "{text}", but ' + (f"this:\n{said}" if said else "nothing")


def rows_of(table: list[list[str]], *headings: str) -> list[list[str]]:
    """Return the rows below the headings, or raise BadInput for a table of another width."""
    if len(table[0]) != len(headings):
        cause = f"This step takes a table of {len(headings)} columns, not {len(table[0])}"
        raise BadInput(Code.BAD_SCENARIO, cause, f"Begin it with | {' | '.join(headings)} |")
    return table[1:]


def bytes_in(quantity: str) -> Fraction:
    with suppress(ValueError, OverflowError):
        if math.isfinite(amount := parse_quantity(quantity)):
            return amount
    cause = f"{quantity[:60]!r} is not an amount of memory"
    raise BadInput(Code.BAD_SCENARIO, cause, "Write it like 2Gi or 500M")


def in_words(values: Iterable[object], nothing: str = "none") -> str:
    """Return values as a failure's sentence lists them."""
    return ", ".join(map(str, values)) or nothing


def listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]
