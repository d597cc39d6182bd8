"""Prints the report of `gpudra plan` as text."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal

from core.model.quantity import format_quantity
from core.text import counted, first_few
from gpudra.views.plan import Report, is_complete
from gpudra.views.terminal import hanging, print_line, print_lines, print_table, styled, yes_or_no

MODES = {"whole": "Whole GPUs", "mig": "MIG", "shares": "Shares"}
INCOMPLETE = "This plan is incomplete: it leaves out the workloads below."
_MOST_WORKLOADS = 10


def print_plan(report: Report, wide: bool) -> None:
    options = report["options"]
    _print_headline(report)
    if options:
        print()
        rows = ([*figures_of(it, report), minimum_text(it), yes_or_no(it["runsAsWritten"])] for it in options)
        print_table([*_headings(report), "MINIMUM", "RUNS AS WRITTEN"], rows)
        print()
        for text, command in how_to_run(options[0], report):
            print_lines(hanging("", text))
            print_line(f"  {command}")
    for option in options if wide else ():
        _print_placement(option)
    if report["sharing"]:
        _print_sharing(report)
    _print_unplaceable(report["unplaceable"], wide)
    if remarks := list(remarks_on(report)):
        print()
        print_lines(line for lead, text in remarks for line in hanging(lead, text))


def _print_headline(report: Report) -> None:
    lead, rest = headline(report)
    print_line(styled(lead, "bold" if report["options"] else "red"), rest)
    if report["options"] and not is_complete(report):
        print_line(styled(INCOMPLETE, "red"))


def headline(report: Report) -> tuple[str, str]:
    """Return the answer in two parts, of which the first is stressed."""
    left_out = sum(it["pods"] for it in report["unplaceable"])
    if not report["options"]:
        has_work = report["pods"] or report["unplaceable"] or report["rejected"]
        return (
            "No fleet of these types runs the manifests." if has_work else "There is no pod to plan for.",
            "",
        )
    best, pods = report["options"][0], counted(report["pods"], "pod")
    pods = f"{report['pods'] - left_out} of {pods}" if left_out else pods
    spares = (
        f", even after losing any {counted(report['spareNodes'], 'node')}" if report["spareNodes"] else ""
    )
    return _described(best, report), f" runs {pods}{spares}. {_certainty(best, report)}"


def _certainty(best: Report, report: Report) -> str:
    bound = report["lowerBound"]
    if best["minimal"]:
        return "That is the minimum."
    least = counted(bound["gpus"], "GPU") if bound["cost"] is None else money_text(bound["cost"], report)
    known = f": no fleet is below {least}" if bound["gpus"] or bound["cost"] else ""
    return f"It is the best found, and not known to be the minimum{known}."


def how_to_run(option: Report, report: Report) -> Iterator[tuple[str, str]]:
    """Yield each command that simulates the option, after the words that introduce it."""
    if option["runsAsWritten"]:
        yield "To simulate it:", option["command"]
        return
    how = "Its pods run when each is steered to its node, as -o wide and -o json list them"
    if option["runsLargestFirst"]:
        how += ", or when the largest are created first"
    text = (
        f"As the manifests are written, the scheduler does not find this packing. {how}. "
        "This leaves some of them Pending:"
    )
    yield text, option["command"]
    if larger := option["largerFleet"]:
        yield f"They run as written on {_described(larger, report)}:", larger["command"]


def _print_placement(option: Report) -> None:
    print()
    print_line(styled(nodes_text(option["nodes"]), "bold"), f": {option['command']}")
    rows = (
        [node["name"], f"{pod['namespace']}/{pod['name']}", ", ".join(map(_gpu, pod["gpus"])) or "-"]
        for node in option["placement"]
        for pod in node["pods"]
    )
    print_table(["NODE", "POD", "GPUS"], rows)


def _gpu(gpu: Report) -> str:
    part = gpu["profile"] or (gpu["shared"] and gpu["memoryBytes"] and format_quantity(gpu["memoryBytes"]))
    return f"{gpu['name']} ({part})" if part else str(gpu["name"])


def _print_sharing(report: Report) -> None:
    print()
    print_line("If the claims that state their memory were served in each way:")
    rows = ([MODES[it["mode"]], *figures_of(it, report), mode_verdict(it)] for it in report["sharing"])
    print_table(["SHARING", *_headings(report), "MINIMUM"], rows)
    print()
    for it in report["sharing"]:
        lead = f"{MODES[it['mode']]}: "
        print_lines(hanging(lead, f"{it['configuration']}. Claims are read as {it['claims']}."))


def mode_verdict(mode: Report) -> str:
    if names := [it["name"] for it in mode["unplaceable"]]:
        return f"cannot run {first_few(names, 3)}"
    return minimum_text(mode) if mode["nodes"] else "no fleet found"


def _print_unplaceable(workloads: list[Report], wide: bool) -> None:
    for workload in workloads if wide else workloads[:_MOST_WORKLOADS]:
        print()
        title, reasons = why_unplaceable(workload)
        print_line(styled(f"{title}:", "red"))
        print_lines(line for types, text in reasons for line in hanging(f"  {types}: ", text))
    if not wide and (others := [it["name"] for it in workloads[_MOST_WORKLOADS:]]):
        print()
        print_line(f"Nor can any run {first_few(others, _MOST_WORKLOADS)}. -o wide gives the reasons.")


def why_unplaceable(workload: Report) -> tuple[str, list[tuple[str, str]]]:
    """Return a title, and each distinct reason after the node types that it applies to."""
    pods = f" ({counted(workload['pods'], 'pod')})" if workload["pods"] > 1 else ""
    name = f"{workload['kind']} {workload['namespace']}/{workload['name']}"
    types = defaultdict[str, list[str]](list)
    for it in workload["reasons"]:
        types[". ".join(filter(None, (it["cause"], it["remedy"])))].append(it["nodeType"])
    return f"No node type can run {name}{pods}", [(", ".join(names), text) for text, names in types.items()]


def remarks_on(report: Report) -> Iterator[tuple[str, str]]:
    for it in report["notSimulated"]:
        yield "Not simulated: ", f"{it['cause']}. {it['remedy']}"
    for it in report["rejected"]:
        yield (
            "Not offered: ",
            f"{nodes_text(it['nodes'])} has room, but more nodes did not help. {it['reason']}",
        )
    for it in (it for it in report["nodeTypes"] if it["unusable"]):
        yield "Not used: ", f"{it['name']}. {it['unusable']['cause']}"
    if report["timedOut"]:
        yield (
            "Note: ",
            "The search ran out of time, so this is its best answer so far. Raise --time-limit for more",
        )
    yield from (("Note: ", note) for note in report["notes"])


def _headings(report: Report) -> list[str]:
    return ["NODES", "GPUS", *(["COST"] if is_priced(report) else [])]


def figures_of(fleet: Report, report: Report) -> list[str]:
    if fleet["nodes"] is None:
        return ["-"] * len(_headings(report))
    cost = [money_text(fleet["cost"], report)] if is_priced(report) else []
    return [nodes_text(fleet["nodes"]), str(fleet["gpus"]), *cost]


def minimum_text(option: Report) -> str:
    return "yes" if option["minimal"] else "for this type" if option.get("minimalForType") else "not known"


def _described(fleet: Report, report: Report) -> str:
    cost = f", cost {money_text(fleet['cost'], report)}" if is_priced(report) else ""
    return f"{nodes_text(fleet['nodes'])} ({counted(fleet['gpus'], 'GPU')}{cost})"


def nodes_text(nodes: Mapping[str, int]) -> str:
    return " + ".join(f"{count} x {name}" for name, count in nodes.items())


def is_priced(report: Report) -> bool:
    return report["nodeTypes"][0]["price"] is not None


def money_text(amount: float, report: Report) -> str:
    """Write the amount with as many decimals as the prices have, and never with only one."""
    decimals = max(len(f"{Decimal(str(it['price'])):f}".partition(".")[2]) for it in report["nodeTypes"])
    return f"{report['currency'] or ''}{Decimal(str(amount)):.{2 if decimals == 1 else decimals}f}"
