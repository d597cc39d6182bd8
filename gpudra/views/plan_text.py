"""Prints the report of `gpudra plan` as text."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal

from core.model.quantity import format_quantity
from core.text import counted, first_few
from gpudra.views.plan import Report, is_complete
from gpudra.views.terminal import hanging, print_line, print_lines, print_table, styled, yes_or_no

MODES = {None: "as given", "whole": "whole GPUs", "mig": "MIG", "shares": "shares", "mixed": "MIG and shares"}
_NEEDS = {"whole": "the default settings", "mig": "MIG on demand", "shares": "GPUs shared by memory"}
_NO_TIME = "No fleet was found in time."
_MOST_WORKLOADS = 10


def print_plan(report: Report, wide: bool) -> None:
    options = report["options"]
    lead, rest = headline(report)
    print_line(styled(lead, "bold" if options else "red"), rest)
    for warning in warnings_on(report):
        print_line(styled(warning, "red"))
    if options:
        print()
        headings, rows = options_table(report)
        print_table([it.upper() for it in headings], rows)
        print()
        _print_needs(options[0])
        for text, command in how_to_run(options[0], report):
            print_lines(hanging("", text))
            if command:
                print_line(f"  {command}")
    for option in options if wide else ():
        _print_placement(option, report)
    _print_unplaceable(report["unplaceable"], wide)
    if remarks := list(remarks_on(report)):
        print()
        print_lines(line for lead, text in remarks for line in hanging(lead, text))


def headline(report: Report) -> tuple[str, str]:
    """Return the answer in two parts, of which the first is stressed."""
    if not report["options"]:
        has_work = report["pods"] or report["unplaceable"] or report["rejected"]
        lead = "No fleet of these types runs the manifests." if has_work else "There is no pod to plan for."
        return (_NO_TIME if report["timedOut"] and report["rejected"] else lead), ""
    best, spares = report["options"][0], report["spareNodes"]
    losses = f", even after losing any {counted(spares, 'node')}" if spares else ""
    rest = [f" runs {_pods(best, report)}{_with_needs(best)}{losses}.", _certainty(best, report)]
    return _described(best, report), " ".join([*rest, *_beside_the_best(best, report)])


def _beside_the_best(best: Report, report: Report) -> Iterator[str]:
    """Name the best fleet that needs the least change or, if that came first, a better one that does."""
    fleets = _fleets(report)
    if best["asGiven"]:
        other = min(
            fleets, key=lambda it: (-it["pods"], it["cost"] or 0, it["gpus"] * (not is_priced(report)))
        )
    else:
        other = min(fleets, key=lambda it: (not it["asGiven"], it["claimsMustChange"]))
    if other is not best:
        pods = f" for {_pods(other, report)}" if other["pods"] != best["pods"] else ""
        unproved = "" if "minimal" in other else " (not simulated)"
        lead = _with_needs(other).strip() or "with no change"
        yield f"W{lead[1:]}, it takes {_described(other, report)}{pods}{unproved}."


def _pods(fleet: Report, report: Report) -> str:
    pods = counted(report["pods"], "pod")
    return pods if fleet["pods"] == report["pods"] else f"{fleet['pods']} of {pods}"


def _with_needs(fleet: Report) -> str:
    modes = dict.fromkeys(it["sharing"] for it in fleet["configuration"] if it["sharing"] != "whole")
    needs = [_NEEDS[it] for it in modes or ["whole"]] + ["changed claims"] * fleet["claimsMustChange"]
    return "" if fleet["asGiven"] else f" with {' and '.join(needs)}"


def _certainty(best: Report, report: Report) -> str:
    bound = report["lowerBound"]
    if best["minimal"]:
        is_limited = best["sharing"] is None and len({it["sharing"] for it in _fleets(report)}) > 1
        return "That is the minimum with your settings." if is_limited else "That is the minimum."
    least = counted(bound["gpus"], "GPU") if bound["cost"] is None else money_text(bound["cost"], report)
    known = f": no fleet is below {least}" if bound["gpus"] or bound["cost"] else ""
    return f"It is the best found, and not known to be the minimum{known}."


def warnings_on(report: Report) -> Iterator[str]:
    if not report["options"]:
        return
    if report["options"][0]["pods"] > report["pods"] - sum(it["pods"] for it in report["unplaceable"]):
        yield "Without those changes, no node type can run the workloads below."
    elif not is_complete(report):
        yield "This plan is incomplete: it leaves out the workloads below."


def options_table(report: Report) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the rows. Columns that would say nothing are left out."""
    fleets = _fleets(report)
    compares = not all(it["asGiven"] for it in fleets)
    columns: dict[str, Callable[[Report], str] | None] = {
        "Nodes": lambda it: nodes_text(it["nodes"]),
        "GPUs": lambda it: str(it["gpus"]),
        "Cost": (lambda it: money_text(it["cost"], report)) if is_priced(report) else None,
        "Pods": (lambda it: str(it["pods"])) if len({it["pods"] for it in fleets}) > 1 else None,
        "Sharing": (lambda it: MODES[it["sharing"]]) if compares else None,
        "Claims": (lambda it: "changed" if it["claimsMustChange"] else "unchanged") if compares else None,
        "Minimum": _minimum_text,
        "Runs as written": _as_written_text,
    }
    shown = {heading: cell for heading, cell in columns.items() if cell}
    return list(shown), [[cell(it) for cell in shown.values()] for it in fleets]


def _fleets(report: Report) -> list[Report]:
    return [*report["options"], *report["estimates"]]


def needs_of(option: Report) -> Iterator[str]:
    """Yield a sentence for each config that the option's nodes need, and one for its claims."""
    groups = defaultdict[tuple[str, bool], dict[str, int]](dict)
    for it in (it for it in option["configuration"] if it["sharing"] != "whole"):
        groups[it["config"], it["migModeOn"]][it["nodeType"]] = it["nodes"]
    for (config, mig_mode_on), nodes in groups.items():
        which = "every node" if nodes == option["nodes"] else nodes_text(nodes)
        yield f"Give {which} the config {config}{', and turn MIG mode on first' if mig_mode_on else ''}."
    if option["claimsMustChange"]:
        yield f"Change each claim that states its memory to {option['claimChange']}."


def how_to_run(option: Report, report: Report) -> Iterator[tuple[str, str | None]]:
    """Yield sentences on running the option, each with the command that simulates it, if there is one."""

    def said(text: str, fleet: Report) -> tuple[str, str | None]:
        return text + (":" if fleet["command"] else "."), fleet["command"]

    if option["runsAsWritten"] is None:
        text = (
            "Each pod was steered to its node. --all tries whether the default scheduler finds this packing"
        )
        yield said(text + (", and so does this" if option["command"] else ""), option)
    elif not option["runsAsWritten"]:
        text = (
            "The default scheduler does not find this packing, and leaves some pods Pending. "
            "They run when each is steered to its node, as -o wide and -o json list them"
        )
        text += ", or when the largest are created first" if option["runsLargestFirst"] else ""
        yield said(text + (". To see it fail" if option["command"] else ""), option)
        if larger := option["largerFleet"]:
            yield said(f"Without steering, they run on {_described(larger, report)}", larger)
    elif option["command"]:
        yield said("To simulate it", option)
    if not option["command"]:
        yield "--save DIR writes the files that this needs, and gives the command that simulates it.", None


def _print_needs(option: Report) -> None:
    for text in needs_of(option):
        print_lines(hanging("", text))


def _print_placement(option: Report, report: Report) -> None:
    print()
    print_line(
        styled(label_of(option, report), "bold"), f": {option['command']}" if option["command"] else ""
    )
    _print_needs(option)
    rows = (
        [node["name"], f"{pod['namespace']}/{pod['name']}", ", ".join(map(_gpu, pod["gpus"])) or "-"]
        for node in option["placement"]
        for pod in node["pods"]
    )
    print_table(["NODE", "POD", "GPUS"], rows)


def _gpu(gpu: Report) -> str:
    part = gpu["profile"] or (gpu["shared"] and gpu["memoryBytes"] and format_quantity(gpu["memoryBytes"]))
    return f"{gpu['name']} ({part})" if part else str(gpu["name"])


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
            f"{nodes_text(it['nodes'])}, which has room but did not run every pod. {it['reason']}",
        )
    for it in report["notOffered"]:
        claims = " with changed claims" if it["claimsMustChange"] else ""
        yield "Not offered: ", f"{MODES[it['sharing']]}{claims}. {it['reason']}"
    for it in (it for it in report["nodeTypes"] if it["unusable"]):
        yield "Not used: ", f"{it['name']}. {it['unusable']['cause']}"
    if report["timedOut"]:
        yield (
            "Note: ",
            "The search ran out of time, so this is its best answer so far. Raise --time-limit for more",
        )
    yield from (("Note: ", note) for note in report["notes"])


def _as_written_text(fleet: Report) -> str:
    if "runsAsWritten" not in fleet:
        return "not simulated"
    return "not tried" if fleet["runsAsWritten"] is None else yes_or_no(fleet["runsAsWritten"])


def _minimum_text(fleet: Report) -> str:
    texts = {"minimal": "yes", "minimalForSharing": "for this sharing", "minimalForType": "for this type"}
    return next((text for key, text in texts.items() if fleet.get(key)), "not known")


def label_of(fleet: Report, report: Report) -> str:
    compares = not all(it["asGiven"] for it in _fleets(report))
    return nodes_text(fleet["nodes"]) + (f", {MODES[fleet['sharing']]}" if compares else "")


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
