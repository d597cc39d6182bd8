"""Refuses a simulation that is too large before its nodes are made, which can take many seconds."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from adapters.k8s.api import NODE, SLICE, Json, dig
from adapters.k8s.memory.control_plane import ControlPlane, stored
from adapters.k8s.memory.sizes import require_few_nodes, require_within_limits
from adapters.k8s.memory.workloads import spec_of
from core.config import MigLayout
from core.documents import Document
from core.problems import BadInput, Code
from gpudra import hardware
from gpudra.embedded import EmbeddedCluster
from gpudra.settings import Settings

MOST_CARDS_IN_ALL = 200_000
MOST_DEVICES_IN_ALL = 2_500_000
MOST_UNITS_IN_ALL = 10_000_000

# No config makes this few nodes offer too much, so none of them need be tried.
_FEW_NODES = 50


def require_small_fleet(specs: Mapping[str, int], settings: Settings, control_plane: ControlPlane) -> None:
    """`specs` says how many nodes have each SPEC. One node of each is started, to see what it offers."""
    require_few_nodes(nodes := sum(specs.values()))
    cards = (copies * len(hardware.read_spec(spec)) for spec, copies in specs.items())
    _require(sum(cards), MOST_CARDS_IN_ALL, "cards")
    if nodes <= _FEW_NODES or not (settings.config_path or settings.policy.mig is not MigLayout.STATIC):
        return
    devices = units = 0
    for spec, copies in Counter(specs).most_common():
        trial = EmbeddedCluster(control_plane)
        trial.add_node(replace(settings, node_name="trial"), spec)
        trial.settle()
        api = trial.cluster.api
        devices += copies * sum(len(it["spec"].get("devices") or ()) for it in stored(api, SLICE))
        units += copies * sum(map(int, (dig(api.get(NODE, "trial"), "status", "capacity") or {}).values()))
        _require(devices, MOST_DEVICES_IN_ALL, "DRA devices")
        _require(units, MOST_UNITS_IN_ALL, "device-plugin units")


def require_few_pods(manifests: Iterable[Document], plain_nodes: int) -> None:
    """`plain_nodes` have no taint. Admission counts again, once it can tell where each DaemonSet runs."""
    require_within_limits(manifests, _on_all_of(plain_nodes))


def _on_all_of(nodes: int) -> Callable[[Json], int]:
    def count(daemon_set: Json) -> int:
        spec = spec_of(daemon_set)["template"]["spec"]
        return 0 if spec.get("nodeSelector") or spec.get("affinity") else nodes

    return count


def _require(count: int, most: int, what: str) -> None:
    if count > most:
        raise BadInput(Code.BAD_FLAG, f"{count:,} {what} are too many", f"Use at most {most:,}")
