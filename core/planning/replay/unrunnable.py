"""Says why a job could not run even on an idle fleet."""

from collections.abc import Iterable
from typing import NamedTuple

from core.errors import Code, Problem
from core.model.quantity import format_quantity
from core.planning.replay.jobs import HistoryJob
from core.planning.replay.nodes import NodeLoad
from core.text import counted, some_of


class _Size(NamedTuple):
    models: tuple[str, ...]
    """There is one for each GPU."""
    millicores: float
    memory_bytes: float


class NodeSizes:
    """Holds the distinct sizes of a fleet's nodes."""

    def __init__(self, nodes: Iterable[NodeLoad]) -> None:
        self._sizes = {
            _Size(tuple(gpu.model for gpu in it.gpus.values()), it.millicores, it.memory_bytes)
            for it in nodes
        }
        self._with_gpus: dict[tuple[int, frozenset[str]], list[_Size]] = {}

    def why_never(self, job: HistoryJob, models: frozenset[str]) -> Problem | None:
        if (key := (job.whole_gpus, models)) not in self._with_gpus:
            self._with_gpus[key] = [it for it in self._sizes if _gpus(it, models) >= job.whole_gpus]
        if not (sizes := self._with_gpus[key]):
            return self._too_few_gpus(job, models)
        if any(job.millicores <= it.millicores and job.memory_bytes <= it.memory_bytes for it in sizes):
            return None
        node = "no node with its GPUs" if job.milligpus else "no node"
        if with_cpu := [it for it in sizes if job.millicores <= it.millicores]:
            most = format_quantity(int(max(it.memory_bytes for it in with_cpu)))
            asked = f"{format_quantity(job.memory_bytes)} of memory"
            node += "" if with_cpu == sizes else " that has enough CPUs"
        else:
            most = f"{max(it.millicores for it in sizes) / 1000:.10g}"
            asked = f"{job.millicores / 1000:.10g} CPUs"
        return _problem(f"It asks for {asked}, and {node} has more than {most}", "Add a larger node")

    def _too_few_gpus(self, job: HistoryJob, models: frozenset[str]) -> Problem:
        if not (fleet := sorted({model for size in self._sizes for model in size.models})):
            return _problem("It asks for a GPU, and the fleet has none", "Add a node with GPUs")
        if not models:
            cause = f"It accepts only {some_of(job.models)}, and the fleet has {some_of(fleet)}"
            return _problem(cause, "Add a node of such a model, or change the job's models")
        most = max(_gpus(size, models) for size in self._sizes)
        kind = f" of {some_of(job.models)}" if job.models else ""
        cause = f"It asks for {counted(job.whole_gpus, 'GPU')}{kind}, and no node has more than {most}"
        return _problem(cause, "Add a larger node, or give a job that spans nodes one row for each")


def _gpus(size: _Size, models: frozenset[str]) -> int:
    return sum(model in models for model in size.models)


def _problem(cause: str, remedy: str) -> Problem:
    return Problem(Code.NO_NODE_FITS, cause, remedy)
