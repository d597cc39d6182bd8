"""DeviceTaintRules, which taint devices without showing in any slice."""

from collections.abc import Iterable

from adapters.k8s.api import Json, dig, ref_of
from adapters.k8s.known_fields import RULE_SPEC, unknown_fields
from core.devices import Taint, TaintRule


def decode_taint_rules(bodies: Iterable[Json]) -> list[TaintRule]:
    """A rule without a selector matches no device, so it is left out. An empty selector matches all."""
    return [_decode(body) for body in bodies if dig(body, "spec", "deviceSelector") is not None]


def _decode(body: Json) -> TaintRule:
    taint, selector = body["spec"]["taint"], body["spec"]["deviceSelector"]
    return TaintRule(
        ref_of(body).name,
        Taint(taint["key"], taint.get("value") or "", taint["effect"]),
        selector.get("driver"),
        selector.get("pool"),
        selector.get("device"),
        unknown_fields(body["spec"], RULE_SPEC),
    )
