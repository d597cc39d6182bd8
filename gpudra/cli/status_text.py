"""The fleet's status for people: a heading for each node, and a bar for each card."""

from collections.abc import Iterator

from rich.text import Text

from core.fleet.status import State
from core.report import Door
from gpudra.cli.output import hanging, joined, styled
from gpudra.cli.status_report import Report
from gpudra.cli.status_rows import holder_names, rows_of
from gpudra.text import counted

_COLOURS = {State.READY: "green", State.NOT_READY: "red", State.NO_AGENT: "red"}
_QUIET = (State.IDLE, State.NO_GPUS)
_STATE_WORDS = {
    State.READY: "ready",
    State.NOT_READY: "not ready",
    State.NO_AGENT: "with no agent",
    State.IDLE: "idle",
    State.NO_GPUS: "with no sign of GPUs",
}


def status_lines(report: Report) -> Iterator[Text]:
    listed = [node for node in report["nodes"] if node["state"] not in _QUIET or node["problems"]]
    cells = (row.cells for node in listed for gpu in node["gpus"] for row in rows_of(gpu))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for node in listed:
        yield from _node(node, widths)
        yield Text()
    yield from _totals(report["totals"])
    if forbidden := ", ".join(each["resource"] for each in report["forbidden"]):
        yield from hanging("", f"This is incomplete: you may not list {forbidden}.", "yellow")


def _node(node: Report, widths: list[int]) -> Iterator[Text]:
    state = styled(node["state"], _COLOURS.get(node["state"], ""))
    yield from hanging(joined(styled(node["name"], "bold"), "  ", state, "  "), _facts(node), "dim")
    for note in filter(None, (node["config"] and node["config"][key] for key in ("outcome", "apiReason"))):
        yield from hanging("  ", note, "dim")
    if reason := node["runtime"] and node["runtime"]["listReason"]:
        yield from hanging("  ", f"list strategy {reason}", "dim")
    for gpu in node["gpus"]:
        yield from (row.drawn(widths) for row in rows_of(gpu))
    if stranded := node["strandedHolders"]:
        yield from hanging(
            "  ", f"Still holding devices that are not listed: {holder_names(stranded)}", "yellow"
        )
    for problem in node["problems"]:
        lead = joined(
            "  ", styled(problem["code"], "yellow" if node["state"] is State.READY else "red"), ": "
        )
        yield from hanging(lead, f"{problem['cause']}. {problem['remedy']}.")


def _facts(node: Report) -> str:
    if not node["config"]:
        return "no report"
    driver = f"driver {node['driverVersion']}" if node["driverVersion"] else "no driver"
    doors = " + ".join(sorted({gpu["api"] for gpu in node["gpus"]} - {Door.NONE}))
    config = f"config {name}" if (name := node["config"]["inForce"]) else "default config"
    facts = ", ".join(filter(None, (driver + " (simulated)" * node["simulated"], doors, config)))
    return f"last known: {facts}" if node["state"] is State.NO_AGENT else facts


def _totals(totals: Report) -> Iterator[Text]:
    nodes = {_STATE_WORDS[state]: count for state, count in totals["nodes"].items()}
    for noun, counts in ("node", nodes), ("GPU", totals["gpus"]):
        parts = ", ".join(f"{count} {words}" for words, count in counts.items() if count)
        yield joined(styled(counted(sum(counts.values()), noun), "bold"), f": {parts}" if parts else "")
