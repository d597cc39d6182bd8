"""Notes on what a simulation did as a cluster would, but most likely not as the manifests meant."""

from collections import Counter
from collections.abc import Iterator

from adapters.k8s.api import CLAIM, NODE, SLICE, TAINT_RULE, dig, ref_of
from adapters.k8s.claims import allocated_devices
from adapters.k8s.memory.control_plane import stored
from adapters.k8s.memory.recorded import is_recorded
from adapters.k8s.memory.store import MemoryApi
from adapters.k8s.pools import pools_by_node
from adapters.k8s.reports import read_report
from adapters.k8s.taint_rules import decode_taint_rules
from adapters.k8s.wants import decode_holder
from core.devices import DRIVER_NAME, TaintRule, card_name_of, without_replica
from core.fleet.taints import rules_that_miss, taints_of
from core.report import Door

_FOR_LIMITS = "The config's failRequestsGreaterThanOne applies only to the device-plugin API"
_FOR_CLAIMS = f"For different cards, add the constraint `distinctAttribute: {DRIVER_NAME}/uuid`"


def replica_notes(api: MemoryApi) -> list[str]:
    """Name the first limit and the first claim whose one request got several replicas of one card."""
    notes: dict[bool, str] = {}
    for claim in (claim for claim in stored(api, CLAIM) if not is_recorded(claim)):
        ours = (it for it in allocated_devices(claim) if it.driver == DRIVER_NAME and not it.admin_access)
        for (_, card), count in Counter((it.request, without_replica(it.device)) for it in ours).items():
            if count > 1:
                holder = decode_holder(claim, lambda _: None)
                who = f"Pod {holder.pods[0]}" if holder.for_limits else f"Claim {ref_of(claim)}"
                advice = _FOR_LIMITS if holder.for_limits else _FOR_CLAIMS
                note = f"{who} got {count} replicas of {card}, and not {count} cards. {advice}"
                notes.setdefault(holder.for_limits, note)
    return list(notes.values())


def rule_notes(api: MemoryApi) -> list[str]:
    """Return one note for each DeviceTaintRule that taints nothing, or only a part of what it names."""
    if not (bodies := stored(api, TAINT_RULE)):
        return []
    rules = [rule for rule in decode_taint_rules(bodies) if not rule.unsupported]
    notes = {
        name: f"DeviceTaintRule {name} has no deviceSelector, so it taints nothing. `{{}}` selects all"
        for name in (ref_of(it).name for it in bodies if dig(it, "spec", "deviceSelector") is None)
    }
    idle = {rule.name for rule in rules}
    for pool in (pool for pools in pools_by_node(stored(api, SLICE)).values() for pool in pools):
        own = [rule for rule in rules if rule.selects((pool.driver, pool.name, rule.device or ""))]
        names = [device.name for device in pool.devices]
        idle -= {taint.rule.name for taint in taints_of(own, names)}
        for rule, problem in rules_that_miss(own, names) if pool.driver == DRIVER_NAME else ():
            notes.setdefault(rule.name, f"{problem.cause}. {problem.remedy}")
    for rule, card in _on_the_other_api(rules, api):
        note = f"DeviceTaintRule {rule.name} has no effect on cards of the device-plugin API, such as {card}"
        notes.setdefault(rule.name, note)
    for name in sorted(idle):
        notes.setdefault(name, f"DeviceTaintRule {name} selects no device. Check its driver, pool and device")
    return list(notes.values())


def _on_the_other_api(rules: list[TaintRule], api: MemoryApi) -> Iterator[tuple[TaintRule, str]]:
    for node in api.find(NODE):
        name, report = ref_of(node).name, read_report(node)
        for card in (it for it in (report.cards if report else ()) if it.api is Door.DEVICE_PLUGIN):
            for rule in rules:
                device = rule.device or card.name
                if card_name_of(device) == card.name and rule.selects((DRIVER_NAME, name, device)):
                    yield rule, f"{card.name} on {name}"
