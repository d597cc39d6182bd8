"""What the cluster has said about a pod or a claim, in its status and its Events."""

from collections.abc import Iterator, Sequence

from adapters.k8s.api import Json, dig
from core.explain.verdicts import Remark

_MOST_REMARKS = 5


def remarks_on(body: Json, events: Sequence[Json]) -> tuple[Remark, ...]:
    """The latest of each reason. The scheduler's Events repeat the pod's condition, or are stale."""
    newest_first = sorted(events, key=_time, reverse=True)
    statuses = (body.get("status") or {}, condition(body, "PodScheduled"), *waiting_states(body))
    latest: dict[str, Remark] = {}
    for said in (*statuses, *newest_first):
        reason, message = said.get("reason"), said.get("message")
        if reason and message and reason != "FailedScheduling":
            latest.setdefault(reason, Remark(reason, message))
    return tuple(latest.values())[:_MOST_REMARKS]


def _time(event: Json) -> str:
    return (
        dig(event, "series", "lastObservedTime") or event.get("lastTimestamp") or event.get("eventTime") or ""
    )


def condition(body: Json, name: str) -> Json:
    return next((each for each in dig(body, "status", "conditions") or () if each["type"] == name), {})


def waiting_states(pod: Json) -> Iterator[Json]:
    for section in "initContainerStatuses", "containerStatuses":
        states = (dig(container, "state", "waiting") for container in dig(pod, "status", section) or ())
        yield from (state for state in states if dig(state, "reason"))
