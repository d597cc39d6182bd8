"""An agent's report, kept as JSON in an annotation of its Node."""

import json
from typing import Any

from adapters.k8s.api import Json, dig
from core.problems import Code, Problem
from core.report import (
    CardReport,
    ConfigReport,
    Door,
    NodeReport,
    PartitionReport,
    ProfileReport,
    Readiness,
    RuntimeReport,
)

REPORT_ANNOTATION = "gpudra.dev/status"
_CONFIG_ANNOTATION = "gpudra.dev/config"


def report_annotations(report: NodeReport | None) -> dict[str, str | None]:
    """The whole report for programs, and the config with its outcome for `kubectl describe node`."""
    config = report.config if report else ConfigReport()
    summary = f"{config.in_force or 'built-in defaults'} ({config.outcome})" if config.outcome else None
    return {REPORT_ANNOTATION: encode_report(report) if report else None, _CONFIG_ANNOTATION: summary}


def encode_report(report: NodeReport) -> str:
    config = report.config
    document = {
        "agentVersion": report.agent_version,
        "readiness": report.readiness,
        "simulated": report.simulated,
        "driverVersion": report.driver_version,
        "cards": [_encode_card(card) for card in report.cards],
        "problems": [_encode_problem(problem) for problem in report.problems],
        "config": {
            "inForce": config.in_force,
            "available": config.available,
            "outcome": config.outcome,
            "apiReason": config.api_reason,
        },
        "runtime": report.runtime and _encode_runtime(report.runtime),
    }
    return json.dumps(document, separators=(",", ":"))


def read_report(node: Json) -> NodeReport | None:
    """None if the node has none that can be read."""
    try:
        document = json.loads(dig(node, "metadata", "annotations", REPORT_ANNOTATION))
        config = document["config"]
        return NodeReport(
            agent_version=str(document["agentVersion"]),
            readiness=Readiness(document["readiness"]),
            simulated=bool(document["simulated"]),
            driver_version=_text(document["driverVersion"]),
            cards=tuple(map(_decode_card, document["cards"])),
            problems=tuple(map(_decode_problem, document["problems"])),
            config=ConfigReport(
                _text(config["inForce"]),
                tuple(map(str, config["available"])),
                str(config["outcome"]),
                str(config["apiReason"]),
            ),
            runtime=_decode_runtime(document["runtime"]) if document.get("runtime") else None,
        )
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None


def _encode_runtime(runtime: RuntimeReport) -> Json:
    return {
        "name": runtime.name,
        "listStrategies": runtime.list_strategies,
        "listReason": runtime.list_reason,
        "unknown": runtime.unknown and _encode_problem(runtime.unknown),
    }


def _decode_runtime(runtime: Json) -> RuntimeReport:
    return RuntimeReport(
        name=str(runtime["name"]),
        list_strategies=tuple(map(str, runtime["listStrategies"])),
        list_reason=str(runtime["listReason"]),
        unknown=_decode_problem(runtime["unknown"]) if runtime["unknown"] else None,
    )


def _encode_card(card: CardReport) -> Json:
    return {
        "name": card.name,
        "index": card.index,
        "uuid": card.uuid,
        "productName": card.product_name,
        "memoryBytes": card.memory_bytes,
        "api": card.api,
        "resource": card.resource,
        "replicas": card.replicas,
        "pods": card.pods,
        "problem": card.problem and _encode_problem(card.problem),
        "sharing": card.sharing,
        "onDemand": card.on_demand,
        "monitored": card.monitored,
        "partitions": [_encode_partition(partition) for partition in card.partitions],
        "profiles": [[it.name, it.id, it.memory_slices, it.memory_bytes] for it in card.profiles],
    }


def _encode_partition(partition: PartitionReport) -> Json:
    return {
        "name": partition.name,
        "profile": partition.profile,
        "slices": [partition.slices.start, partition.slices.stop],
        "uuid": partition.uuid,
        "resource": partition.resource,
        "replicas": partition.replicas,
        "sharing": partition.sharing,
        "pods": partition.pods,
        "problem": partition.problem and _encode_problem(partition.problem),
    }


def _decode_partition(partition: Json) -> PartitionReport:
    start, stop = map(_slice_count, partition["slices"])
    return PartitionReport(
        name=str(partition["name"]),
        profile=str(partition["profile"]),
        slices=range(start, stop),
        uuid=str(partition["uuid"]),
        resource=_text(partition["resource"]),
        replicas=int(partition["replicas"]),
        sharing=_text(partition["sharing"]),
        pods=tuple(map(str, partition["pods"])),
        problem=partition["problem"] and _decode_problem(partition["problem"]),
    )


def _decode_profile(fields: list[Any]) -> ProfileReport:
    name, number, slices, memory_bytes, *_ = fields
    return ProfileReport(str(name), int(number), _slice_count(slices), int(memory_bytes))


def _slice_count(value: Any) -> int:
    """No card has more, and a reader draws each."""
    return min(max(int(value), 0), 64)


def _decode_card(card: Json) -> CardReport:
    return CardReport(
        name=str(card["name"]),
        index=int(card["index"]),
        uuid=_text(card["uuid"]),
        product_name=_text(card["productName"]),
        memory_bytes=card["memoryBytes"] and int(card["memoryBytes"]),
        api=Door(card["api"]),
        resource=_text(card["resource"]),
        replicas=int(card["replicas"]),
        pods=tuple(map(str, card["pods"])),
        problem=card["problem"] and _decode_problem(card["problem"]),
        sharing=_text(card["sharing"]),
        on_demand=bool(card["onDemand"]),
        monitored=bool(card["monitored"]),
        partitions=tuple(map(_decode_partition, card["partitions"])),
        profiles=tuple(map(_decode_profile, card.get("profiles", ()))),
    )


def _encode_problem(problem: Problem) -> Json:
    return {"code": problem.code, "cause": problem.cause, "remedy": problem.remedy}


def _decode_problem(problem: Json) -> Problem:
    code, cause, remedy = (str(problem[key]) for key in ("code", "cause", "remedy"))
    try:
        return Problem(Code(code), cause, remedy)
    except ValueError:
        return Problem(Code.FROM_NEWER_AGENT, f"{code}: {cause}", remedy)


def _text(value: object) -> str | None:
    return None if value is None else str(value)
