"""Finds the claims whose pods a DeviceTaintRule with the effect NoExecute evicts."""

from collections.abc import Iterator

from adapters.k8s.api import CLAIM, TAINT_RULE, Json, dig
from adapters.k8s.claims import allocated_devices, pods_of
from adapters.k8s.memory.control_plane import stored
from adapters.k8s.memory.store import MemoryApi
from adapters.k8s.requests import alternatives_of
from adapters.k8s.taint_rules import decode_taint_rules
from core.claims import AllocatedDevice, Ref
from core.devices import Taint, TaintRule


def evictions(store: MemoryApi) -> Iterator[tuple[Ref, TaintRule, bool]]:
    """Yield each such pod with the rule, and whether it goes at once and not after `tolerationSeconds`."""
    rules = decode_taint_rules(stored(store, TAINT_RULE))
    rules = [rule for rule in rules if rule.taint.effect == "NoExecute" and not rule.unsupported]
    for claim in stored(store, CLAIM) if rules else ():
        for device in allocated_devices(claim):
            for rule in (rule for rule in rules if rule.selects(device.id)):
                if (seconds := _seconds_tolerated(rule.taint, device, claim)) is not None:
                    yield from ((pod, rule, seconds <= 0) for pod in pods_of(claim))


def _seconds_tolerated(taint: Taint, device: AllocatedDevice, claim: Json) -> int | None:
    """None means for ever."""
    requests = dig(claim, "spec", "devices", "requests") or ()
    ask = next((it for each in requests if (it := alternatives_of(each).get(device.request))), {})
    pairs = zip(device.tolerations, ask.get("tolerations") or (), strict=False)
    periods = [body.get("tolerationSeconds") for toleration, body in pairs if toleration.covers(taint)]
    return min((each for each in periods if each is not None), default=None) if periods else 0
