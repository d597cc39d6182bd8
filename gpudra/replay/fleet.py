"""Makes the idle nodes of a replay, from --node flags or from a list of nodes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.spec import MAX_GPUS
from adapters.files.tables.node_list import NodeRow, read_node_list
from adapters.k8s.memory.workloads import MAX_NODES, require_within_node_limit
from core.errors import BadInput, Code
from core.planning.replay.fleet import NodeChoice, ReplayFleet
from core.planning.replay.model_names import model_name
from core.planning.replay.nodes import in_thousandths
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.requirements import CPU, MEMORY, NodeInfo
from core.scheduling.trial_fleet import renamed_node
from core.text import some_of
from gpudra.backends import read_spec
from gpudra.settings import Settings
from gpudra.simulation.fleet import MAX_GPUS_IN_ALL, parse_node_flag
from gpudra.simulation.node_types import idle_node

_SETTINGS = Settings(node_name="", config_path=Path(__file__).with_name("share-by-memory.yaml"))
# Of a model, only whether it can be shared bears on a replay, and every one since Volta can be.
_STAND_IN_MODEL = "t4"


class FleetBuilder:
    """Collects nodes. An agent is run once for each SPEC, and its node is copied."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._nodes: list[NodeInfo] = []
        self._gpus = 0
        self._idle: dict[str, tuple[NodeInfo, NodeFilter]] = {}

    def add_flags(self, flags: Sequence[str]) -> None:
        for position, flag in enumerate(flags, start=1):
            _, names, spec = parse_node_flag(flag, position)
            gpus = read_spec(spec)
            if any(gpu.mig_profiles is not None for gpu in gpus):
                cause = f"--node {flag} has GPUs in MIG mode, and replay gives out only GPUs and shares"
                raise BadInput(Code.BAD_FLAG, cause, "Give the GPUs without MIG")
            self._reserve(len(names), len(gpus))
            self._add(names, self._idle_node(spec))

    def add_file(self, path: Path) -> None:
        rows, notes = read_node_list(path, MAX_NODES, MAX_GPUS)
        for row in rows:
            self._reserve(len(row.names), row.gpus)
        for row in rows:
            spec = f"{_known_model(row.model) or _STAND_IN_MODEL}:{row.gpus}" if row.gpus else "none"
            self._add(row.names, as_listed(self._idle_node(spec), row))
        self.notes += notes
        if unknown := sorted({row.model for row in rows if row.gpus and not _known_model(row.model)}):
            self.notes.append(f"These models are unknown, and taken to be shareable: {some_of(unknown)}")

    def build(self, choice: NodeChoice) -> ReplayFleet:
        if not self._nodes:
            raise BadInput(Code.BAD_FLAG, "There is no node", "Give --node SPEC or --nodes NODES.csv")
        require_within_node_limit(len(self._nodes))
        name, count = Counter(node.name for node in self._nodes).most_common(1)[0]
        if count > 1:
            raise BadInput(Code.BAD_FLAG, f"Two nodes are named {name}", "Give each its own name")
        _, node_filter = next(iter(self._idle.values()))
        return ReplayFleet(node_filter, self._nodes, choice)

    def _reserve(self, nodes: int, gpus_each: int) -> None:
        """Refuse too large a fleet before its nodes are made."""
        require_within_node_limit(len(self._nodes) + nodes)
        self._gpus += nodes * gpus_each
        if self._gpus > MAX_GPUS_IN_ALL:
            raise BadInput(Code.BAD_FLAG, "The fleet has too many GPUs", f"Use at most {MAX_GPUS_IN_ALL:,}")

    def _add(self, names: Sequence[str], node_info: NodeInfo) -> None:
        self._nodes += (renamed_node(node_info, name) for name in names)

    def _idle_node(self, spec: str) -> NodeInfo:
        if spec not in self._idle:
            self._idle[spec] = replay_node(spec)
        return self._idle[spec][0]


def replay_node(spec: str) -> tuple[NodeInfo, NodeFilter]:
    """Return an idle node whose GPUs are shared by memory, as far as they can be."""
    node_info, node_filter = idle_node("replay", spec, _SETTINGS)
    return in_thousandths(node_info), node_filter


def _known_model(name: str) -> str | None:
    """Return a simulated model of this name's family. Its size of memory has no bearing on fractions."""
    family = model_name(name).family
    names = ((key, it) for key, model in MODELS.items() for it in (key, model.product_name))
    return next((key for key, it in names if model_name(it).family == family), None)


def as_listed(node_info: NodeInfo, row: NodeRow) -> NodeInfo:
    """Return the node with the row's CPU and memory, and with the row's own name for its GPUs."""
    named = {"productName": row.model}
    pools = [
        replace(
            pool, devices=tuple(replace(it, attributes={**it.attributes, **named}) for it in pool.devices)
        )
        for pool in node_info.pools
    ]
    stated = (CPU, row.millicores), (MEMORY, row.memory_bytes)
    return replace(node_info, pools=pools, compute={name: it for name, it in stated if it is not None})
