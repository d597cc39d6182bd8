"""What a scenario runs on. The same steps drive an embedded cluster and a real one."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from adapters.fake_gpu.machine import SimulatedMachine
from adapters.k8s.api import EVENT, POD, Api, Json, Kind, dig
from core.model.checkpoint import ClaimCheckpoint
from core.model.releases import Release

# MERGED: What a scenario runs on. The same steps drive an embedded cluster and a real one.


T = TypeVar("T")


class ScenarioHost(Protocol):
    """One node's machine."""

    @property
    def name(self) -> str: ...

    @property
    def machine(self) -> SimulatedMachine: ...

    def start_agent(self) -> None: ...

    def kill_agent(self) -> None: ...

    def restart_kubelet(self) -> None: ...

    def reboot(self) -> None:
        """The agent is not started again."""

    def checkpoints(self) -> Sequence[ClaimCheckpoint]:
        """What the journal holds, from this boot or any other."""


class World(Protocol):
    @property
    def api(self) -> Api: ...

    @property
    def namespace(self) -> str: ...

    @property
    def hosts(self) -> Sequence[ScenarioHost]: ...

    def namespace_for(self, named: str) -> str:
        """Where a manifest lands that names this namespace."""

    def use_release(self, wanted: Release) -> None:
        """Be a cluster of this release, or raise a Refusal. It comes before every other step."""

    def use_configs(self, directory: Path, default: str | None = None) -> None:
        """Nodes that are added from now on read their named configs there."""

    def add_node(self, name: str, spec: str, strict_tuning: bool = False) -> None:
        """With its agent running."""

    def apply(self, manifests: Sequence[Json]) -> None: ...

    def delete(self, kind: Kind, name: str, force: bool = False, namespace: str = "") -> None:
        """Returns at once. Unless forced, a pod stays until its node has let go of it."""

    def gpus_seen(self, pod: Json, container: str) -> list[str]:
        """The UUIDs that `nvidia-smi -L` lists inside a running container."""

    def environment(self, pod: Json, container: str) -> dict[str, str]:
        """The variables of a running container: at least those that came with its GPUs."""

    def ask_mps(self, pod: Json, container: str, command: str) -> str:
        """What `nvidia-cuda-mps-control` answers inside a running container."""

    def mps_daemons(self) -> list[str]:
        """The names of those that any node keeps."""

    def product_names(self) -> dict[str, str]:
        """Of every GPU, real or simulated, by UUID."""

    def why_waiting(self, pod: Json) -> str:
        """All that the cluster has said about a pod that is not running."""

    def eventually(self, check: Callable[[], T]) -> T:
        """Let the cluster work until `check` raises nothing, or else raise its last failure."""


# MERGED: What steps look at. Each function asserts, so it belongs inside `world.eventually`.


def only_host(world: World) -> ScenarioHost:
    assert len(world.hosts) == 1, f"this step needs a scenario of one node, not {len(world.hosts)}"
    return world.hosts[0]


def condition(pod: Json, name: str) -> str | None:
    """The phase would not do: it stays Running while a rebooted node cannot start the pod again."""
    return next((c["status"] for c in dig(pod, "status", "conditions") or () if c["type"] == name), None)


def running_pod(world: World, name: str) -> Json:
    """The name may be `namespace/name`."""
    namespace, _, bare = name.rpartition("/")
    pod = world.api.get(POD, bare, world.namespace_for(namespace) if namespace else world.namespace)
    assert condition(pod, "Ready") == "True", f"pod {name} is not running: {world.why_waiting(pod)}"
    return pod


def uuids_seen(world: World, pod_name: str, container: str | None = None) -> list[str]:
    pod = running_pod(world, pod_name)
    return world.gpus_seen(pod, container or pod["spec"]["containers"][0]["name"])


def products_seen(world: World, pod_name: str, container: str | None = None) -> list[str]:
    names = world.product_names()
    return [names.get(uuid, uuid) for uuid in uuids_seen(world, pod_name, container)]


def warnings_on(world: World, uid: str) -> list[Json]:
    """Only gpudra's own."""
    events = world.api.find(EVENT, fields={"involvedObject.uid": uid, "type": "Warning"})
    return [event for event in events if dig(event, "source", "component") == "gpudra"]


def listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]
