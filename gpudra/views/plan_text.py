"""Prints the report of `gpudra plan` as text."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal

from core.model.quantity import format_quantity
from core.text import counted, first_few
from gpudra.views.plan import Report
from gpudra.views.terminal import hanging, print_line, print_lines, print_table, styled, yes_or_no

_MODES = {"whole": "Whole GPUs", "mig": "MIG", "shares": "Shares"}
_MOST_WORKLOADS = 10


def print_plan(report: Report, wide: bool) -> None:
    options = report["options"]
    _print_headline(report)
    if options:
        print()
        rows = ([*_figures(it, report), _minimum(it), yes_or_no(it["runsAsWritten"])] for it in options)
        print_table([*_headings(report), "MINIMUM", "RUNS AS WRITTEN"], rows)
        print()
        _print_how_to_run(options[0], report)
    for option in options if wide else ():
        _print_placement(option)
    if report["sharing"]:
        _print_sharing(report)
    _print_unplaceable(report["unplaceable"], wide)
    if remarks := list(_remarks(report)):
        print()
        print_lines(line for lead, text in remarks for line in hanging(lead, text))


def _print_headline(report: Report) -> None:
    left_out = sum(it["pods"] for it in report["unplaceable"])
    if not report["options"]:
        has_work = report["pods"] or report["unplaceable"] or report["rejected"]
        print_line(
            styled(
                "No fleet of these types runs the manifests." if has_work else "There is no pod to plan for.",
                "red",
            )
        )
        return
    best, pods = report["options"][0], counted(report["pods"], "pod")
    pods = f"{report['pods'] - left_out} of {pods}" if left_out else pods
    spares = (
        f", even after losing any {counted(report['spareNodes'], 'node')}" if report["spareNodes"] else ""
    )
    print_line(styled(_described(best, report), "bold"), f" runs {pods}{spares}. {_certainty(best, report)}")
    if report["unplaceable"] or report["notSimulated"]:
        print_line(styled("This plan is incomplete: it leaves out the workloads below.", "red"))


def _certainty(best: Report, report: Report) -> str:
    bound = report["lowerBound"]
    if best["minimal"]:
        return "That is the minimum."
    least = counted(bound["gpus"], "GPU") if bound["cost"] is None else _money(bound["cost"], report)
    known = f": no fleet is below {least}" if bound["gpus"] or bound["cost"] else ""
    return f"It is the best found, and not known to be the minimum{known}."


def _print_how_to_run(best: Report, report: Report) -> None:
    if best["runsAsWritten"]:
        print_line("To simulate it:")
        print_line(f"  {best['command']}")
        return
    how = "Its pods run when each is steered to its node, as -o wide and -o json list them"
    if best["runsLargestFirst"]:
        how += ", or when the largest are created first"
    text = (
        f"As the manifests are written, the scheduler does not find this packing. {how}. "
        "This leaves some of them Pending:"
    )
    print_lines(hanging("", text))
    print_line(f"  {best['command']}")
    if larger := best["largerFleet"]:
        print_line(f"They run as written on {_described(larger, report)}:")
        print_line(f"  {larger['command']}")


def _print_placement(option: Report) -> None:
    print()
    print_line(styled(_nodes(option["nodes"]), "bold"), f": {option['command']}")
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
    rows = ([_MODES[it["mode"]], *_figures(it, report), _verdict(it)] for it in report["sharing"])
    print_table(["SHARING", *_headings(report), "MINIMUM"], rows)
    print()
    for it in report["sharing"]:
        lead = f"{_MODES[it['mode']]}: "
        print_lines(hanging(lead, f"{it['configuration']}. Claims are read as {it['claims']}."))


def _verdict(mode: Report) -> str:
    if names := [it["name"] for it in mode["unplaceable"]]:
        return f"cannot run {first_few(names, 3)}"
    return _minimum(mode) if mode["nodes"] else "no fleet found"


def _print_unplaceable(workloads: list[Report], wide: bool) -> None:
    for workload in workloads if wide else workloads[:_MOST_WORKLOADS]:
        print()
        pods = f" ({counted(workload['pods'], 'pod')})" if workload["pods"] > 1 else ""
        name = f"{workload['kind']} {workload['namespace']}/{workload['name']}"
        print_line(styled(f"No node type can run {name}{pods}:", "red"))
        types = defaultdict[str, list[str]](list)
        for it in workload["reasons"]:
            types[". ".join(filter(None, (it["cause"], it["remedy"])))].append(it["nodeType"])
        print_lines(
            line for text, names in types.items() for line in hanging(f"  {', '.join(names)}: ", text)
        )
    if not wide and (others := [it["name"] for it in workloads[_MOST_WORKLOADS:]]):
        print()
        print_line(f"Nor can any run {first_few(others, _MOST_WORKLOADS)}. -o wide gives the reasons.")


def _remarks(report: Report) -> Iterator[tuple[str, str]]:
    for it in report["notSimulated"]:
        yield "Not simulated: ", f"{it['cause']}. {it['remedy']}"
    for it in report["rejected"]:
        yield "Not offered: ", f"{_nodes(it['nodes'])} has room, but more nodes did not help. {it['reason']}"
    for it in (it for it in report["nodeTypes"] if it["unusable"]):
        yield "Not used: ", f"{it['name']}. {it['unusable']['cause']}"
    if report["timedOut"]:
        yield (
            "Note: ",
            "The search ran out of time, so this is its best answer so far. Raise --time-limit for more",
        )
    yield from (("Note: ", note) for note in report["notes"])


def _headings(report: Report) -> list[str]:
    return ["NODES", "GPUS", *(["COST"] if _is_priced(report) else [])]


def _figures(fleet: Report, report: Report) -> list[str]:
    if fleet["nodes"] is None:
        return ["-"] * len(_headings(report))
    cost = [_money(fleet["cost"], report)] if _is_priced(report) else []
    return [_nodes(fleet["nodes"]), str(fleet["gpus"]), *cost]


def _minimum(option: Report) -> str:
    return "yes" if option["minimal"] else "for this type" if option.get("minimalForType") else "not known"


def _described(fleet: Report, report: Report) -> str:
    cost = f", cost {_money(fleet['cost'], report)}" if _is_priced(report) else ""
    return f"{_nodes(fleet['nodes'])} ({counted(fleet['gpus'], 'GPU')}{cost})"


def _nodes(nodes: Mapping[str, int]) -> str:
    return " + ".join(f"{count} x {name}" for name, count in nodes.items())


def _is_priced(report: Report) -> bool:
    return report["nodeTypes"][0]["price"] is not None


def _money(amount: float, report: Report) -> str:
    """Write the amount with as many decimals as the prices have, and never with only one."""
    decimals = max(len(f"{Decimal(str(it['price'])):f}".partition(".")[2]) for it in report["nodeTypes"])
    return f"{report['currency'] or ''}{Decimal(str(amount)):.{2 if decimals == 1 else decimals}f}"
