"""Prints the text of `gpudra simulate` from its JSON."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from core.errors import Code
from core.model.quantity import format_quantity
from core.model.resource_slice import gpu_name_of
from core.text import counted, first_few
from gpudra.views.moves import advice_lines
from gpudra.views.simulate import Report
from gpudra.views.simulate_outcomes import print_outcomes
from gpudra.views.simulate_waiting import fragmentation_line, other_obstacles_line, shortage_line
from gpudra.views.terminal import Cell, hanging, joined, print_line, print_lines, print_table, styled

_Labels = dict[str, tuple[str, str]]
"""This maps the UUID of a GPU or a MIG partition to its GPU's name and a description."""

_MAX_ROWS = 50
_MAX_EXPLANATIONS = 20
_PHASES = {"Running": "green", "Pending": "yellow", "Failed": "red"}
_LAYOUT_STATES = {"success": "green", "pending": "yellow", "failed": "red"}
# The table of layouts shows how these ended.
_LAYOUT_PROGRESS = Code.MIG_LAYOUT_PENDING, Code.GPU_REPARTITIONED, Code.MIG_LAYOUT_APPLIED
_GIB, _TIB = 1024**3, 1024**4


def print_report(report: Report, wide: bool = False) -> None:
    """Print the report. If `wide` is true, no pod, claim or reason is left out."""
    pods = report["pods"]
    by_workload = len(pods) > _MAX_ROWS and not wide
    if by_workload:
        _print_workloads(pods)
    elif pods:
        labels = _labels(report)
        rows = (row for pod in pods for row in _rows(pod, labels))
        print_table(("POD", "PHASE", "NODE", "CONTAINER", "GPUS"), rows)
        print_line()
    _print_immediate_claims([claim for claim in report["claims"] if claim["immediate"]], wide)
    _print_layouts([node for node in report["nodes"] if node["migLayout"]], wide)
    _print_explanations(report, wide)
    if report["use"]:
        _print_use(report["use"])
    print_outcomes(report, wide)
    _print_answers(report)
    if by_workload:
        print_line(styled("-o wide has a row for each pod.", "dim"))
    for note in report["notes"]:
        print_line(styled(f"Note: {note}.", "dim"))
    print_line(styled(f"Modelled: Kubernetes {report['kubeVersion']}.", "dim"))
    print_line(styled(f"Not modelled: {', '.join(report['notModelled'])}.", "dim"))
    print_line(total_line(report))


def _print_answers(report: Report) -> None:
    for line in *shortage_line(report), *fragmentation_line(report), *other_obstacles_line(report):
        print_line(styled(line, "bold"))
    for advice in report["advice"]:
        print_lines(advice_lines(advice["pod"], advice))
    if report["waiting"]:
        print_line()


def _print_use(uses: Sequence[Report]) -> None:
    columns = ("offer", "api", "total", "used", "free", "stranded")
    headings = ["RESOURCE", *(it.upper() for it in columns[1:]), "GPU MEMORY USED", "GPU MEMORY FREE"]
    rows = [[*(str(use[it]) for it in columns), *used_and_free(use["gpuMemory"])] for use in uses]
    if any(use["sharedMemoryBytes"] for use in uses):
        headings.append("FREE FOR SHARES")
        rows = [[*row, _free_memory(use)] for row, use in zip(rows, uses, strict=True)]
    print_table(headings, rows)
    print_line()


def used_and_free(memory: Report | None) -> tuple[str, str]:
    return (_rounded_down(memory["usedBytes"]), _rounded_down(memory["freeBytes"])) if memory else ("-", "-")


def _free_memory(use: Report) -> str:
    amounts = use["freeMemoryBytes"], use["sharedMemoryBytes"]
    return " of ".join(map(_rounded_down, amounts)) if use["sharedMemoryBytes"] else "-"


def _rounded_down(amount: int) -> str:
    """Return a text such as "34.9Gi". It rounds down, so that a share of that size would fit."""
    unit, size = ("Ti", _TIB) if amount >= 10 * _TIB else ("Gi", _GIB)
    return f"{amount * 10 // size / 10:.1f}".removesuffix(".0") + unit


def total_line(report: Report) -> str:
    pods = report["pods"]
    if not pods and any(use["used"] for use in report["use"]):
        return "No pod was added to those that the fleet has."
    running = f"{sum(pod['phase'] == 'Running' for pod in pods)} of {counted(len(pods), 'pod')} running"
    # A copied node lists each partition that it offers, so several entries may be of one GPU.
    gpu_of = {
        each["uuid"]: (node["name"], gpu_name_of(gpu["name"]))
        for node in report["nodes"]
        for gpu in node["gpus"]
        for each in (gpu, *gpu.get("migInstances", ()))
    }
    gpus, used = set(gpu_of.values()), {gpu_of[uuid] for uuid in _uuids_seen(pods) if uuid in gpu_of}
    if not gpus:
        return f"{running}."
    line = f"{running}, on {len(used)} of {counted(len(gpus), 'GPU')}"
    if unlisted := sum(node["hasUnlistedGpus"] for node in report["nodes"]):
        return (
            f"{line}, not counting those that a device plugin serves on {counted(unlisted, 'copied node')}."
        )
    return f"{line}."


def _uuids_seen(pods: Sequence[Report]) -> set[str]:
    return {uuid for pod in pods for container in pod["containers"] for uuid in container["gpus"]}


def _labels(report: Report) -> _Labels:
    labels: _Labels = {}
    for gpu in (gpu for node in report["nodes"] for gpu in node["gpus"]):
        time_slice = gpu.get("timeSlice", "Default")
        tuning = "" if time_slice == "Default" else f", {time_slice} time slice"
        labels[gpu["uuid"]] = gpu["name"], f"{gpu['productName']}{tuning}"
        for part in gpu.get("migInstances", ()):
            labels[part["uuid"]] = gpu["name"], f"{part['profile']} of {gpu['productName']}"
    return labels


def _rows(pod: Report, labels: _Labels) -> Iterator[tuple[Cell, ...]]:
    phase = styled(pod["phase"], _PHASES[pod["phase"]])
    heading: tuple[Cell, ...] = (f"{pod['namespace']}/{pod['name']}", phase, pod["node"] or "-")
    for container in pod["containers"]:
        yield *heading, container["name"], _gpu_list(container, labels)
        heading = ("", "", "")


def _gpu_list(container: Report, labels: _Labels) -> str:
    """Return a list such as "gpu-0 gpu-1 (Tesla P4), gpu-2 (10Gi of NVIDIA L40S)"."""
    alike: dict[str, list[str]] = {}
    shares = {it["uuid"]: f"{format_quantity(it['memoryBytes'])} of " for it in container["shares"]}
    for uuid in container["gpus"]:
        name, description = labels.get(uuid, (uuid, "unlisted"))
        alike.setdefault(shares.get(uuid, "") + description, []).append(name)
    return _by_description(alike)


def _by_description(alike: Mapping[str, Sequence[str]]) -> str:
    return ", ".join(f"{' '.join(names)} ({description})" for description, names in alike.items()) or "-"


def _print_workloads(pods: Sequence[Report]) -> None:
    """Print a row for each workload, where one for each pod would be too many to read."""
    workloads: dict[str, list[Report]] = {}
    for pod in pods:
        workloads.setdefault(f"{pod['namespace']}/{pod['owner'] or '(bare pods)'}", []).append(pod)
    rows = []
    for name, own in workloads.items():
        phases, nodes = Counter(pod["phase"] for pod in own), {pod["node"] for pod in own} - {None}
        counts = *(phases[phase] for phase in _PHASES), len(nodes), len(_uuids_seen(own))
        rows.append([name, *map(str, counts)])
    print_table(("WORKLOAD", *map(str.upper, _PHASES), "NODES", "GPUS"), rows)
    print_line()


def _print_immediate_claims(claims: Sequence[Report], wide: bool) -> None:
    if len(claims) > _MAX_ROWS and not wide:
        print_line(
            f"{sum(claim['allocated'] for claim in claims)} of {len(claims)} immediate claims allocated."
        )
    elif claims:
        rows = (
            (f"{c['namespace']}/{c['name']}", c["node"] or "-", " ".join(c["devices"]) or "-") for c in claims
        )
        print_table(("IMMEDIATE CLAIM", "NODE", "DEVICES"), rows)
    if claims:
        print_line()


def _print_layouts(nodes: Sequence[Report], wide: bool) -> None:
    """Print each node's layout. Nodes that came out alike share a row, unless `wide` is true."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for node in nodes:
        layout = node["migLayout"]
        outcome = layout["name"], layout["state"], _partitions(node["gpus"]), node["name"] if wide else ""
        alike.setdefault(outcome, []).append(node["name"])
    if alike:
        rows = (
            (first_few(names, 1), name, styled(state, _LAYOUT_STATES[state]), partitions)
            for (name, state, partitions, _), names in alike.items()
        )
        print_table(("NODE", "MIG LAYOUT", "STATE", "PARTITIONS"), rows)
        print_line()


def _partitions(gpus: Sequence[Report]) -> str:
    """Return a list such as "gpu-0 gpu-1 (2 x 1g.10gb, 1 x 3g.40gb), gpu-2 (1 x 7g.80gb)"."""
    alike: dict[str, list[str]] = {}
    for gpu in gpus:
        if counts := sorted(Counter(part["profile"] for part in gpu["migInstances"]).items()):
            description = ", ".join(f"{count} x {profile}" for profile, count in counts)
            alike.setdefault(description, []).append(gpu["name"])
    return _by_description(alike)


def explanations(report: Report, wide: bool) -> dict[str, dict[str, None]]:
    """Return each distinct explanation once, with all the pods, claims or nodes that it applies to.

    Unless `wide` is true, the first pod's stands for those that differ from it only in the pods' own names.
    """
    subjects: dict[str, dict[str, None]] = {}
    of_first = {} if wide else {pod: group["reason"] for group in report["waiting"] for pod in group["pods"]}
    for pod in (pod for pod in report["pods"] if pod["reason"]):
        name = f"{pod['namespace']}/{pod['name']}"
        subjects.setdefault(of_first.get(name, pod["reason"]), {})[name] = None
    for claim in (claim for claim in report["claims"] if claim["refusal"]):
        subjects.setdefault(claim["refusal"], {})[f"{claim['namespace']}/{claim['name']}"] = None
    for node in (node for node in report["nodes"] if node["migLayout"] and node["migLayout"]["reason"]):
        subjects.setdefault(node["migLayout"]["reason"], {})[node["name"]] = None
    for event in (event for event in report["events"] if event["reason"] not in _LAYOUT_PROGRESS):
        subject = f"{event['object']['namespace']}/{event['object']['name']}".lstrip("/")
        subjects.setdefault(f"{event['reason']}: {event['message']}", {})[subject] = None
    return subjects


def _print_explanations(report: Report, wide: bool) -> None:
    subjects = explanations(report, wide)
    shown = len(subjects) if wide else _MAX_EXPLANATIONS
    for explanation, names in list(subjects.items())[:shown]:
        who = styled(first_few(list(names), len(names) if wide else 1), "bold")
        print_lines((who, *hanging("  ", explanation), joined()))
    if len(subjects) > shown:
        print_line(f"-o wide has {counted(len(subjects) - shown, 'more reason')}.")
        print_line()
