"""What a scenario runs on. The same steps drive an embedded cluster and a real one."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from adapters.fake_gpu.machine import Machine
from adapters.k8s.api import Api, Json, Kind
from core.records import Record
from core.releases import Release

T = TypeVar("T")


class Host(Protocol):
    """One node's machine."""

    @property
    def name(self) -> str: ...

    @property
    def machine(self) -> Machine: ...

    def start_agent(self) -> None: ...

    def kill_agent(self) -> None: ...

    def restart_kubelet(self) -> None: ...

    def reboot(self) -> None:
        """The agent is not started again."""

    def records(self) -> Sequence[Record]:
        """What the journal holds, from this boot or any other."""


class World(Protocol):
    @property
    def api(self) -> Api: ...

    @property
    def namespace(self) -> str: ...

    @property
    def hosts(self) -> Sequence[Host]: ...

    def namespace_for(self, named: str) -> str:
        """Where a manifest lands that names this namespace."""

    def use_release(self, wanted: Release) -> None:
        """Be a cluster of this release, or raise a Refusal. It comes before every other step."""

    def use_configs(self, folder: Path, default: str | None = None) -> None:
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
        """Of every card, real or simulated, by UUID."""

    def why_waiting(self, pod: Json) -> str:
        """All that the cluster has said about a pod that is not running."""

    def eventually(self, check: Callable[[], T]) -> T:
        """Let the cluster work until `check` raises nothing, or else raise its last failure."""
