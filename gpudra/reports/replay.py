"""Describes the page of `gpudra replay`."""

from collections import defaultdict
from collections.abc import Iterator

from core.planning.replay.jobs import WHOLE_GPU
from core.text import some_of
from gpudra.reports.maps import MAX_GPUS, NodeOutline, fleet_map, maps, nodes_to_draw, sample_notes
from gpudra.reports.page import Block, Page, entries, paragraphs, section, table, total
from gpudra.views import replay_text as text
from gpudra.views.replay import Report
from gpudra.views.replay_text import amount_text, duration_text


def replay_page(report: Report) -> Page:
    fractions = "whole GPUs" if report["wholeGpus"] else "shares"
    ran = bool(report["timeline"])
    return Page(
        command="replay",
        subtitle=f"Placement: {report['placement']}. Fractions are {fractions}",
        tone="fault" if report["unrunnable"] else "throttled" if report["waitedJobs"] else "ok",
        answers=[text.answer(report), *([text.use_line(report)] if ran else ())],
        totals=list(_totals(report)) if ran else (),
        sections=[
            section("Jobs that could never run", entries(_unrunnable(report))),
            section("Use over time", _use(report)) if ran else None,
            section("Waiting", *_waiting(report)) if report["waitedJobs"] else None,
            section("Fragmentation", *_fragmentation(report)),
            section("Notes", paragraphs(f"{note}." for note in report["notes"])),
            section("The busiest moment", _busiest(report)) if report["busiest"] else None,
        ],
    )


def _totals(report: Report) -> Iterator[Block]:
    gpus, peak, waited, ran = (
        report["fleet"]["gpus"],
        report["peakGpus"],
        report["waitedJobs"],
        len(report["runs"]),
    )
    mean = f"{amount_text(report['meanGpus'])} on average"
    yield total("Peak GPUs", amount_text(peak), f"of {gpus:,}", mean, (peak, gpus))
    part = f"{report['utilization']:.1%} of the fleet"
    yield total("GPU-hours", amount_text(report["gpuHours"]), "used", part, (report["utilization"], 1))
    longest = f"{duration_text(report['waitSeconds']['max'])} at most" if waited else "None waited"
    yield total("Jobs that waited", f"{waited:,}", f"of {ran:,}", longest, (waited, ran))


def _timeline(report: Report, key: str, title: str, unit: str, tone: str = "throttled") -> Block:
    periods = report["timeline"]
    return {
        "kind": "timeline",
        "title": title,
        "unit": unit,
        "tone": tone,
        "hasDates": report["hasDates"],
        "edges": [periods[0]["startSeconds"], *(it["endSeconds"] for it in periods)],
        "means": [it[key]["mean"] for it in periods],
        "peaks": [it[key]["peak"] for it in periods],
    }


def _use(report: Report) -> Block:
    return _timeline(report, "gpusInUse", "GPUs in use", "GPUs", tone="") | {
        "capacity": report["fleet"]["gpus"],
        "waits": [it["jobsWaiting"]["peak"] > 0 for it in report["timeline"]],
    }


def _waiting(report: Report) -> Iterator[Block | None]:
    yield _timeline(report, "jobsWaiting", "Jobs waiting", "Jobs")
    yield _timeline(report, "gpusWaiting", "GPUs that the waiting jobs ask for", "GPUs")
    yield {
        "kind": "bars",
        "title": "Waiting time by the size of the job",
        "axis": "Waiting time",
        "tone": "throttled",
        "isTime": True,
        "series": ["Mean", "Longest"],
        "bars": list(map(_wait_bar, report["waitBySize"])),
    }
    yield table(("GPUs", "Jobs", "Waited", "Mean wait", "P50", "P90", "P99", "Max"), text.wait_rows(report))


def _wait_bar(group: Report) -> Block:
    values = [group["waitSeconds"][it] for it in ("mean", "max")]
    label = {"0": "No GPU", "<1": "Under 1 GPU", "1": "1 GPU"}.get(group["size"], f"{group['size']} GPUs")
    return {"label": label, "values": values, "text": " / ".join(map(duration_text, values))}


def _fragmentation(report: Report) -> Iterator[Block | None]:
    if report["fragmentation"]["waitingSeconds"]:
        line = text.fragmentation_line(report).removeprefix("Fragmentation: ")
        yield paragraphs([line[0].upper() + line[1:]])
        yield _timeline(report, "fragmentedGpus", "GPUs free but of no use to the waiting jobs", "GPUs")


def _unrunnable(report: Report) -> Iterator[tuple[str, list[str]]]:
    names = defaultdict[str, list[str]](list)
    for job in report["unrunnable"]:
        names[f"{job['cause']}. {job['remedy']}."].append(job["name"])
    return ((some_of(names[it]), [it]) for it in sorted(names, key=lambda it: -len(names[it])))


def _busiest(report: Report) -> Block | None:
    busiest = report["busiest"]
    nodes = [it for it in busiest["nodes"] if it["gpus"]]
    drawn = nodes_to_draw(list(map(_outline, nodes)), MAX_GPUS)
    figures = f"GPUs in use: {amount_text(busiest['gpusInUse'])}. Jobs waiting: {busiest['jobsWaiting']:,}."
    notes = [f"{_moment(report, busiest['seconds'])}. {figures}", *sample_notes(len(drawn), len(nodes))]
    return maps(fleet_map((_node(it) for it in nodes if it["name"] in drawn), notes))


def _moment(report: Report, seconds: float) -> str:
    if report["hasDates"]:
        return f"At {text.moment_text(report, seconds)} UTC"
    return f"{duration_text(seconds - report['startSeconds'])} after the first job arrived"


def _outline(node: Report) -> NodeOutline:
    likeness = tuple((gpu["model"], bool(gpu["jobs"])) for gpu in node["gpus"])
    return NodeOutline(node["name"], len(node["gpus"]), likeness)


def _node(node: Report) -> Block:
    return {"name": node["name"], "state": "Ready", "gpus": list(map(_gpu, node["gpus"]))}


def _gpu(gpu: Report) -> Block:
    """Describe the GPU as one that has a replica for each thousandth."""
    holders = [
        {"pods": [job["name"]], "podGroups": [], "shares": round(job["share"] * WHOLE_GPU)}
        for job in gpu["jobs"]
    ]
    return {
        "name": gpu["name"],
        "productName": gpu["model"],
        "availability": "held" if holders else "free",
        "replicas": WHOLE_GPU,
        "free": WHOLE_GPU - sum(it["shares"] for it in holders),
        "holders": holders,
        "partitions": [],
    }
