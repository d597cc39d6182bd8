"""What came of a simulation, as JSON and as a table."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from adapters.k8s.api import EVENT, POD, Json, dig, ref_of
from adapters.k8s.memory.kubelet import containers_of
from adapters.k8s.memory.slips import slips
from adapters.k8s.memory.unmodelled import unmodelled
from gpudra.cli.output import Cell, print_line, print_table, styled
from gpudra.embedded import EmbeddedCluster
from gpudra.embedded_node import EmbeddedNode
from gpudra.text import counted

Report = dict[str, Any]


def report_on(embedded: EmbeddedCluster, passed_over: Counter[str]) -> Report:
    api = embedded.cluster.api
    notes = [*slips(api), *unmodelled(api)]
    if passed_over:
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(passed_over.items()))
        notes.append(f"Passed over, as kinds that are not simulated: {kinds}")
    return {
        "pods": [_pod(pod, embedded.cluster.gpus_seen(pod)) for pod in api.find(POD)],
        "events": [_event(event) for event in api.find(EVENT)],
        "nodes": [{"name": name, "gpus": _gpus(node)} for name, node in embedded.nodes.items()],
        "notes": notes,
    }


def _pod(pod: Json, seen: dict[str, list[str]]) -> Report:
    status, ref = pod.get("status") or {}, ref_of(pod)
    return {
        "namespace": ref.namespace,
        "name": ref.name,
        "phase": status.get("phase", "Pending"),
        "node": pod["spec"].get("nodeName"),
        "reason": f"{status['reason']}: {status['message']}" if "reason" in status else None,
        "code": status.get("reason"),
        "containers": [{"name": c["name"], "gpus": seen.get(c["name"], [])} for c in containers_of(pod)],
    }


def _event(event: Json) -> Report:
    subject = {name: dig(event, "involvedObject", name) for name in ("kind", "namespace", "name")}
    return {"type": event["type"], "reason": event["reason"], "message": event["message"], "object": subject}


def _gpus(node: EmbeddedNode) -> list[Report]:
    settings = {card.hardware.uuid: card.settings for card in node.machine.state().cards}
    return [
        {
            "name": gpu.name,
            "index": gpu.card.index,
            "uuid": gpu.card.uuid,
            "productName": gpu.card.product_name,
            "timeSlice": settings[gpu.card.uuid].time_slice.value,
        }
        for gpu in node.agent.stock().inventory.gpus
    ]


def print_report(report: Report) -> None:
    gpus = {gpu["uuid"]: gpu for node in report["nodes"] for gpu in node["gpus"]}
    pods = report["pods"]
    if pods:
        rows = (row for pod in pods for row in _rows(pod, gpus))
        print_table(("POD", "PHASE", "NODE", "CONTAINER", "GPUS"), rows)
        print_line()
    for subject, explanation in _explanations(report):
        print_line(styled(subject, "bold"), "  ", explanation)
    for note in report["notes"]:
        print_line(styled(f"Note: {note}.", "dim"))
    running = sum(pod["phase"] == "Running" for pod in pods)
    used = {uuid for pod in pods for container in pod["containers"] for uuid in container["gpus"]}
    print_line(
        f"{running} of {counted(len(pods), 'pod')} running, on {len(used)} of {counted(len(gpus), 'GPU')}."
    )


def _rows(pod: Report, gpus: dict[str, Report]) -> Iterator[tuple[Cell, ...]]:
    phase = styled(pod["phase"], {"Running": "green", "Pending": "yellow"}.get(pod["phase"], "red"))
    heading: tuple[Cell, ...] = (f"{pod['namespace']}/{pod['name']}", phase, pod["node"] or "-")
    for container in pod["containers"]:
        yield *heading, container["name"], _cards([gpus[uuid] for uuid in container["gpus"]])
        heading = ("", "", "")


def _cards(gpus: list[Report]) -> str:
    """Such as "gpu-0 gpu-1 (Tesla P4), gpu-2 (Tesla T4, Long time slice)"."""
    alike: dict[str, list[str]] = {}
    for gpu in gpus:
        tuning = "" if gpu["timeSlice"] == "Default" else f", {gpu['timeSlice']} time slice"
        alike.setdefault(f"{gpu['productName']}{tuning}", []).append(gpu["name"])
    return ", ".join(f"{' '.join(names)} ({description})" for description, names in alike.items()) or "-"


def _explanations(report: Report) -> Iterator[tuple[str, str]]:
    """Each different explanation once, however many pods it is true of."""
    subjects: dict[str, dict[str, None]] = {}
    for pod in (pod for pod in report["pods"] if pod["reason"]):
        subjects.setdefault(pod["reason"], {})[f"{pod['namespace']}/{pod['name']}"] = None
    for event in report["events"]:
        subject = f"{event['object']['namespace']}/{event['object']['name']}".lstrip("/")
        subjects.setdefault(f"{event['reason']}: {event['message']}", {})[subject] = None
    for explanation, (first, *others) in subjects.items():
        yield first + (f" and {len(others)} more" if others else ""), explanation
