"""Describes the page of `gpudra plan`."""

from collections.abc import Iterator

from core.text import counted
from gpudra.planning.comparison import Comparison
from gpudra.planning.planner import Option
from gpudra.reports.cluster_map import cluster_map
from gpudra.reports.maps import MAX_GPUS, maps
from gpudra.reports.page import Block, Page, commands, entries, paragraphs, section, table, total
from gpudra.views import plan_text as text
from gpudra.views.plan import Report, is_complete

_NOT_AS_WRITTEN = "The scheduler does not find this packing with the manifests as they are written."


def plan_page(comparison: Comparison, report: Report) -> Page:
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
            section("Notes", paragraphs(_notes(report))),
            section("Who would hold what", maps(*_maps(comparison, report))),
        ],
    )


def _answers(report: Report) -> Iterator[str]:
    yield "".join(text.headline(report))
    yield from text.warnings_on(report)
    if report["options"] and report["options"][0]["runsAsWritten"] is False:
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
    best = report["options"][0]
    steps = list(text.how_to_run(best, report))
    yield _chart(report)
    yield table(*text.options_table(report))
    yield paragraphs([*text.needs_of(best), *(words for words, command in steps if not command)])
    yield commands((words, command) for words, command in steps if command)


def _chart(report: Report) -> Block:
    def bar(fleet: Report, remark: str = "") -> Block:
        label = text.label_of(fleet, report) + remark
        if not text.is_priced(report):
            return {"label": label, "values": [fleet["gpus"]], "text": counted(fleet["gpus"], "GPU")}
        return {"label": label, "values": [fleet["cost"]], "text": text.money_text(fleet["cost"], report)}

    measure = "Cost" if text.is_priced(report) else "GPUs"
    axis = f"Cost, in {report['currency'] or 'the unit of --price'}" if text.is_priced(report) else "GPUs"
    bars = [*map(bar, report["options"]), *(bar(it, " (not simulated)") for it in report["estimates"])]
    return {"kind": "bars", "title": f"{measure} of each fleet", "axis": axis, "series": [], "bars": bars}


def _maps(comparison: Comparison, report: Report) -> Iterator[Block]:
    for (_, option), fleet in zip(comparison.options, report["options"], strict=True):
        drawn = cluster_map(option.proof.trial.embedded.cluster, MAX_GPUS // len(report["options"]))
        notes = [*drawn["notes"], *text.needs_of(fleet), *_map_notes(option)]
        yield drawn | {"label": text.label_of(fleet, report), "notes": notes}


def _map_notes(option: Option) -> Iterator[str]:
    if spares := option.nodes.total() - len(option.proof.trial.node_types):
        yield f"This is the fleet after losing {counted(spares, 'node')}."
    if option.proof.runs_as_written is False:
        yield _NOT_AS_WRITTEN


def _notes(report: Report) -> Iterator[str]:
    for lead, remark in text.remarks_on(report | {"notSimulated": ()}):
        yield f"{lead.removeprefix('Note: ')}{remark.removesuffix('.')}."
