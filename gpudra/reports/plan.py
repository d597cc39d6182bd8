"""Describes the page of `gpudra plan`."""

from collections.abc import Iterator, Sequence

from core.text import counted
from gpudra.planning.planner import Option
from gpudra.planning.run import Plans
from gpudra.reports.cluster_map import cluster_map
from gpudra.reports.maps import MAX_GPUS, maps
from gpudra.reports.page import Block, Page, commands, entries, paragraphs, section, table, total
from gpudra.views import plan_text as text
from gpudra.views.plan import Report, is_complete
from gpudra.views.terminal import yes_or_no

_NOT_AS_WRITTEN = "The scheduler does not find this packing with the manifests as they are written."


def plan_page(plans: Plans, report: Report) -> Page:
    options = report["options"]
    return Page(
        command="plan",
        subtitle=f"Kubernetes {report['kubeVersion']}",
        tone="ok" if is_complete(report) else "fault",
        answers=list(_answers(report)),
        totals=list(_totals(options[0], report)) if options else (),
        sections=[
            section("Left out", entries(_left_out(report))),
            section("Options", *_options(report)) if options else None,
            section("Whole GPUs, MIG or shares", *_sharing(report)) if report["sharing"] else None,
            section("Notes", paragraphs(_notes(report))),
            section("Who would hold what", maps(*_maps(plans, report))),
        ],
    )


def _answers(report: Report) -> Iterator[str]:
    yield "".join(text.headline(report))
    if report["options"] and not is_complete(report):
        yield text.INCOMPLETE
    if report["options"] and not report["options"][0]["runsAsWritten"]:
        yield _NOT_AS_WRITTEN


def _totals(best: Report, report: Report) -> Iterator[Block]:
    certainty = "The minimum" if best["minimal"] else "Not known to be the minimum"
    spares = f"Any {report['spareNodes']} can be lost" if report["spareNodes"] else "None is spare"
    yield total("Nodes", f"{sum(best['nodes'].values()):,}", "", spares)
    if text.is_priced(report):
        yield total("GPUs", f"{best['gpus']:,}", "", text.nodes_text(best["nodes"]))
        yield total("Cost", text.money_text(best["cost"], report), "", certainty)
    else:
        yield total("GPUs", f"{best['gpus']:,}", "", certainty)


def _left_out(report: Report) -> Iterator[tuple[str, list[str]]]:
    for title, reasons in map(text.why_unplaceable, report["unplaceable"]):
        yield title, [f"{types}: {reason}" for types, reason in reasons]
    for it in report["notSimulated"]:
        yield "Not simulated", [f"{it['cause']}. {it['remedy']}."]


def _options(report: Report) -> Iterator[Block | None]:
    options = report["options"]
    rows = (
        [*text.figures_of(it, report), text.minimum_text(it), yes_or_no(it["runsAsWritten"])]
        for it in options
    )
    yield _chart([(text.nodes_text(it["nodes"]), it) for it in options], report)
    yield table((*_headings(report), "Minimum", "Runs as written"), rows)
    yield commands(text.how_to_run(options[0], report))


def _sharing(report: Report) -> Iterator[Block | None]:
    modes = [(text.MODES[it["mode"]], it) for it in report["sharing"]]
    rows = ([name, *text.figures_of(it, report), text.mode_verdict(it)] for name, it in modes)
    yield _chart(modes, report)
    yield table(("Sharing", *_headings(report), "Minimum"), rows, words=2)
    yield paragraphs(
        f"{name}: {it['configuration']}. Claims are read as {it['claims']}." for name, it in modes
    )


def _headings(report: Report) -> tuple[str, ...]:
    return ("Nodes", "GPUs", "Cost") if text.is_priced(report) else ("Nodes", "GPUs")


def _chart(fleets: Sequence[tuple[str, Report]], report: Report) -> Block:
    def bar(label: str, fleet: Report) -> Block:
        # A fleet that leaves out more than the plan does would look cheaper than it is.
        if fleet["nodes"] is None or len(fleet.get("unplaceable", ())) > len(report["unplaceable"]):
            return {"label": label, "values": [0], "text": "does not run all"}
        if not text.is_priced(report):
            return {"label": label, "values": [fleet["gpus"]], "text": counted(fleet["gpus"], "GPU")}
        return {"label": label, "values": [fleet["cost"]], "text": text.money_text(fleet["cost"], report)}

    measure = "Cost" if text.is_priced(report) else "GPUs"
    axis = f"Cost, in {report['currency'] or 'the unit of --price'}" if text.is_priced(report) else "GPUs"
    bars = [bar(*it) for it in fleets]
    return {"kind": "bars", "title": f"{measure} of each fleet", "axis": axis, "series": [], "bars": bars}


def _maps(plans: Plans, report: Report) -> Iterator[Block]:
    fleets = [("", *it) for it in zip(plans.main.options, report["options"], strict=True)]
    for plan, it in zip(plans.by_mode.values(), report["sharing"], strict=True):
        fleets += [(f"{text.MODES[it['mode']]}: ", option, it) for option in plan.options[:1]]
    for prefix, option, fleet in fleets:
        drawn = cluster_map(option.trial.embedded.cluster, MAX_GPUS // len(fleets))
        label = prefix + text.nodes_text(fleet["nodes"])
        yield drawn | {"label": label, "notes": [*drawn["notes"], *_map_notes(option)]}


def _map_notes(option: Option) -> Iterator[str]:
    if spares := option.nodes.total() - len(option.trial.node_types):
        yield f"This is the fleet after losing {counted(spares, 'node')}."
    if not option.runs_as_written:
        yield _NOT_AS_WRITTEN


def _notes(report: Report) -> Iterator[str]:
    for lead, remark in text.remarks_on(report | {"notSimulated": ()}):
        yield f"{lead.removeprefix('Note: ')}{remark.removesuffix('.')}."
