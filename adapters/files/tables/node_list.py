"""Reads a list of nodes, in the plain format or in that of Alibaba's cluster-trace-gpu-v2023."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from adapters.files.tables.compute import COMPUTE_COLUMNS, Compute, whole_compute_fields
from adapters.files.tables.numbers import Numbers
from adapters.files.tables.table import Column, Layout, Row, Table

_MAX_MODEL_CHARACTERS = 64


@dataclass(frozen=True)
class NodeRow:
    """A row describes one or more nodes that are alike."""

    names: Sequence[str]
    model: str
    gpus: int
    millicores: int | None
    memory_bytes: int | None


def read_node_list(path: Path, max_nodes: int, max_gpus_each: int) -> tuple[list[NodeRow], list[str]]:
    """Return the rows, and notes on what was skipped or assumed."""
    table = Table(path, _layout(max_nodes))
    numbers = Numbers(table, ("cpu", "memory"), ["gpus", "count", *whole_compute_fields(table)])
    compute, rows, lines = Compute(table, numbers), [], dict[str, int]()
    for row in table.rows:
        names = _names(
            table, row, table.value(row, "count", lambda it: numbers.read_whole(it or "1", max_nodes))
        )
        for name in names:
            if (first := lines.setdefault(name, row.line)) != row.line:
                raise table.bad_cell(
                    row, "name", f"names a node of line {first} too", "Give each its own name"
                )
        if len(lines) > max_nodes:
            raise table.refusal(None, f"has more than {max_nodes:,} nodes", "Give fewer")
        gpus = table.value(row, "gpus", lambda text: numbers.read_whole(text, max_gpus_each))
        rows.append(NodeRow(names, _model(table, row) if gpus else "", gpus, *compute.of(row)))
    return rows, table.notes


def _layout(max_nodes: int) -> Layout:
    columns = {
        **dict.fromkeys(("name", "sn", "node", "nodename", "hostname"), Column("name")),
        **dict.fromkeys(("model", "gpumodel"), Column("model")),
        **dict.fromkeys(("gpus", "gpu", "numgpu", "numgpus", "gpucount"), Column("gpus")),
        **dict.fromkeys(("count", "copies", "nodes"), Column("count")),
        **COMPUTE_COLUMNS,
    }
    return Layout("node", columns, [("model",), ("gpus",)], frozenset(), "name,model,gpus", max_nodes)


def _names(table: Table, row: Row, count: int) -> list[str]:
    name = table.name_of(row) or f"line-{row.line}"
    return [name] if count == 1 else [f"{name}-{n:0{len(str(count))}}" for n in range(1, count + 1)]


def _model(table: Table, row: Row) -> str:
    if not (model := table.text(row, "model")):
        raise table.bad_cell(row, "model", "is empty", "Name the GPUs' model, such as T4")
    if len(model) > _MAX_MODEL_CHARACTERS or not (model := " ".join(model.split())).isprintable():
        remedy = f"Write at most {_MAX_MODEL_CHARACTERS} printable characters"
        raise table.bad_cell(row, "model", "is not the name of a model", remedy)
    return model
