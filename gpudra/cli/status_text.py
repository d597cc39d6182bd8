"""The fleet's status for people: a heading for each node, and a bar for each card."""

import sys
from collections.abc import Iterator

from rich.text import Text

from core.fleet.status import State
from core.report import Door
from gpudra.cli.output import hanging, joined, styled
from gpudra.cli.status_report import Report
from gpudra.text import counted, first_few

_BAR_WIDTH = 8
_HOLDERS_SHOWN = 2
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
    cells = (_cells(gpu) for node in listed for gpu in node["gpus"])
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
    for gpu in node["gpus"]:
        yield _card(gpu, widths)
    if stranded := node["strandedHolders"]:
        yield from hanging("  ", f"Still holding devices that are not listed: {_holders(stranded)}", "yellow")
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


def _cells(gpu: Report) -> tuple[str, str, str, str]:
    memory = f"{round(gpu['memoryBytes'] / 1024**3)}Gi" if gpu["memoryBytes"] else ""
    product = (gpu["productName"] or "unknown").removeprefix("NVIDIA ")
    return gpu["name"], product, memory, f"{'?' if gpu['held'] is None else gpu['held']}/{gpu['replicas']}"


def _card(gpu: Report, widths: list[int]) -> Text:
    name, product, memory, count = zip(_cells(gpu), widths, strict=True)
    description = f"  {str.ljust(*name)}  {str.ljust(*product)}  {str.rjust(*memory)}  "
    holders = f"  {_holders(gpu['holders'])}" if gpu["holders"] else ""
    return joined(description, _bar(gpu), f" {str.rjust(*count)}  ", _health(gpu), holders)


def _bar(gpu: Report) -> Text:
    """Only an empty card looks empty, and only a full one full."""
    held, replicas = gpu["held"] or 0, max(gpu["replicas"], 1)
    filled = _BAR_WIDTH if held >= replicas else max(held * _BAR_WIDTH // replicas, min(held, 1))
    full, empty, closed = "█░·" if sys.stdout.encoding.lower().startswith("utf") else "#-."
    rest = (empty if gpu["free"] else closed) * (_BAR_WIDTH - filled)
    return joined(styled(full * filled, "cyan"), styled(rest, "dim"))


def _health(gpu: Report) -> Text:
    if gpu["problem"]:
        return styled(gpu["problem"]["code"], "red")
    return styled("ok", "green") if gpu["offered"] else styled("not offered", "dim")


def _holders(holders: list[Report]) -> str:
    names = [
        f"{name}{' (admin)' * holder['adminAccess']}"
        for holder in holders
        for name in holder["pods"] or [f"claim {holder['claim']}"]
    ]
    return first_few(list(dict.fromkeys(names)), _HOLDERS_SHOWN)


def _totals(totals: Report) -> Iterator[Text]:
    nodes = {_STATE_WORDS[state]: count for state, count in totals["nodes"].items()}
    for noun, counts in ("node", nodes), ("GPU", totals["gpus"]):
        parts = ", ".join(f"{count} {words}" for words, count in counts.items() if count)
        yield joined(styled(counted(sum(counts.values()), noun), "bold"), f": {parts}" if parts else "")
