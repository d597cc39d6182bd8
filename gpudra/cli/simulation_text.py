"""The report of a simulation, for people."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpudra.cli.output import Cell, hanging, joined, print_line, print_lines, print_table, styled
from gpudra.cli.simulation_report import Report
from gpudra.text import counted

_MOST_ROWS = 50
_MOST_EXPLANATIONS = 20
_PHASES = {"Running": "green", "Pending": "yellow", "Failed": "red"}

Labels = dict[str, tuple[str, str]]
"""By the UUID of a card or a partition, its card's name and a description."""


def print_report(report: Report) -> None:
    pods = report["pods"]
    if len(pods) > _MOST_ROWS:
        _print_workloads(pods)
    elif pods:
        labels = _labels(report)
        print_table(
            ("POD", "PHASE", "NODE", "CONTAINER", "GPUS"), (r for p in pods for r in _rows(p, labels))
        )
        print_line()
    _print_immediate_claims([claim for claim in report["claims"] if claim["immediate"]])
    _print_explanations(report)
    if report["use"]:
        columns = ("offer", "api", "total", "used", "free", "stranded")
        print_table([c.upper() for c in columns], ([str(use[c]) for c in columns] for use in report["use"]))
        print_line()
    for note in report["notes"]:
        print_line(styled(f"Note: {note}.", "dim"))
    print_line(styled(f"Modelled: Kubernetes {report['kubeVersion']}.", "dim"))
    print_line(styled(f"Not modelled: {', '.join(report['notModelled'])}.", "dim"))
    print_line(_total(report))


def _total(report: Report) -> str:
    pods, gpus = report["pods"], [gpu for node in report["nodes"] for gpu in node["gpus"]]
    running = f"{sum(pod['phase'] == 'Running' for pod in pods)} of {counted(len(pods), 'pod')} running"
    seen = _seen(pods)
    used = sum(any(each["uuid"] in seen for each in (gpu, *gpu.get("migInstances", ()))) for gpu in gpus)
    return f"{running}, on {used} of {counted(len(gpus), 'GPU')}." if gpus else f"{running}."


def _seen(pods: Sequence[Report]) -> set[str]:
    return {uuid for pod in pods for container in pod["containers"] for uuid in container["gpus"]}


def _labels(report: Report) -> Labels:
    labels: Labels = {}
    for gpu in (gpu for node in report["nodes"] for gpu in node["gpus"]):
        time_slice = gpu.get("timeSlice", "Default")
        tuning = "" if time_slice == "Default" else f", {time_slice} time slice"
        labels[gpu["uuid"]] = gpu["name"], f"{gpu['productName']}{tuning}"
        for part in gpu.get("migInstances", ()):
            labels[part["uuid"]] = gpu["name"], f"{part['profile']} of {gpu['productName']}"
    return labels


def _rows(pod: Report, labels: Labels) -> Iterator[tuple[Cell, ...]]:
    phase = styled(pod["phase"], _PHASES[pod["phase"]])
    heading: tuple[Cell, ...] = (f"{pod['namespace']}/{pod['name']}", phase, pod["node"] or "-")
    for container in pod["containers"]:
        yield *heading, container["name"], _cards(container["gpus"], labels)
        heading = ("", "", "")


def _cards(uuids: list[str], labels: Labels) -> str:
    """Such as "gpu-0 gpu-1 (Tesla P4), gpu-2 (Tesla T4, Long time slice)"."""
    alike: dict[str, list[str]] = {}
    for name, description in (labels.get(uuid, (uuid, "unlisted")) for uuid in uuids):
        alike.setdefault(description, []).append(name)
    return ", ".join(f"{' '.join(names)} ({description})" for description, names in alike.items()) or "-"


def _print_workloads(pods: Sequence[Report]) -> None:
    """A row for each pod would be too long to read."""
    workloads: dict[str, list[Report]] = {}
    for pod in pods:
        workloads.setdefault(f"{pod['namespace']}/{pod['owner'] or '(bare pods)'}", []).append(pod)
    rows = []
    for name, own in workloads.items():
        phases, nodes = Counter(pod["phase"] for pod in own), {pod["node"] for pod in own} - {None}
        rows.append([name, *map(str, (*(phases[phase] for phase in _PHASES), len(nodes), len(_seen(own))))])
    print_table(("WORKLOAD", *map(str.upper, _PHASES), "NODES", "GPUS"), rows)
    print_line()


def _print_immediate_claims(claims: Sequence[Report]) -> None:
    if len(claims) > _MOST_ROWS:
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


def _print_explanations(report: Report) -> None:
    """Each different explanation once, however many pods it is true of."""
    subjects: dict[str, dict[str, None]] = {}
    for pod in (pod for pod in report["pods"] if pod["reason"]):
        subjects.setdefault(pod["reason"], {})[f"{pod['namespace']}/{pod['name']}"] = None
    for event in report["events"]:
        subject = f"{event['object']['namespace']}/{event['object']['name']}".lstrip("/")
        subjects.setdefault(f"{event['reason']}: {event['message']}", {})[subject] = None
    for explanation, (first, *others) in list(subjects.items())[:_MOST_EXPLANATIONS]:
        who = styled(first + (f" and {len(others)} more" if others else ""), "bold")
        print_lines((who, *hanging("  ", explanation), joined()))
    if len(subjects) > _MOST_EXPLANATIONS:
        print_line(f"-o json has {counted(len(subjects) - _MOST_EXPLANATIONS, 'more reason')}.")
        print_line()
