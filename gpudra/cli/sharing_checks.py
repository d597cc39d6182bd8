"""For `validate`: what a claim asks for that no card could give."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction

from adapters.k8s.api import Json
from adapters.k8s.classes import MIG_CLASS, built_in_classes
from adapters.k8s.requests import decode_demand
from core.allocation.requests import Ask
from core.claims import ConfigKind, Mps
from core.documents import Fault, FieldPath
from core.quantity import MEBIBYTE, format_quantity

_KINDS = {
    name: ConfigKind.MIG if name.endswith(MIG_CLASS) else ConfigKind.GPU
    for name in (body["metadata"]["name"] for body in built_in_classes())
    if not name.startswith("vfio.")
}
_MPS = "opaque", "parameters", "sharing", "mpsConfig"
# Only a selector that is nothing but this comparison says for certain what the device will be.
_CHOOSES_PROFILE = re.compile(
    r"""device\.attributes\[["']gpu\.nvidia\.com["']\]\.profile\s*==\s*["']([^"']*)["']"""
)
_PROFILE = re.compile(r"[0-9]{1,2}g\.(?P<gigabytes>[0-9]{1,4})gb([-+][a-z.]+)?")


def asks_of(devices: Json) -> list[Ask]:
    claim = {"metadata": {"name": ""}, "spec": {"devices": devices}}
    return [ask for request in decode_demand(claim).requests for ask in request.alternatives]


def profile_faults(devices: Json) -> Iterator[Fault]:
    """Paths are from `devices`."""
    for position, request in enumerate(devices.get("requests") or ()):
        for ask in asks_of({"requests": [request]}):
            for name in (name for name in _profiles(ask) if not _PROFILE.fullmatch(name)):
                remedy = "Write it like 1g.10gb; `gpudra devices` lists a card's profiles"
                yield Fault(("requests", position), f"selects {name!r}, which is no MIG profile", remedy)


def config_faults(entry: Json, kind: ConfigKind, sharing: object, asks: Sequence[Ask]) -> Iterator[Fault]:
    """Paths are from the entry. A DeviceClass has no `asks`."""
    named = set(entry.get("requests") or ())
    covered = [ask for ask in asks if not named or named & {ask.name, ask.name.partition("/")[0]}]
    suited = [ask for ask in covered if _KINDS.get(ask.device_class, kind) is kind]
    if len(suited) < len(covered) and (named or not suited):
        wrong = next(ask for ask in covered if ask not in suited)
        complaint = f"does not suit request {wrong.name}, of the class {wrong.device_class}"
        yield Fault(("opaque", "parameters", "kind"), complaint, f"Use {_KINDS[wrong.device_class].value}")
    if isinstance(sharing, Mps):
        yield from _key_faults(sharing, suited)
        if sharing.memory_limit is not None:
            yield from _limit_faults((*_MPS, "defaultPinnedDeviceMemoryLimit"), sharing.memory_limit, suited)
        for key, limit in sharing.device_memory_limits:
            yield from _limit_faults((*_MPS, "defaultPerDevicePinnedMemoryLimit", key), limit, ())


def _key_faults(mps: Mps, asks: Sequence[Ask]) -> Iterator[Fault]:
    most = sum(ask.count for ask in asks if ask.count) if asks and all(ask.count for ask in asks) else None
    for key, _ in mps.device_memory_limits:
        is_position = re.fullmatch("0|[1-9][0-9]?", key) and (most is None or int(key) < most)
        if not (is_position or key.startswith(("GPU-", "MIG-"))):
            path = *_MPS, "defaultPerDevicePinnedMemoryLimit", key
            yield Fault(
                path, "is not one of the claim's devices", "Use a UUID, or a position among them from 0"
            )


def _limit_faults(path: FieldPath, limit: Fraction, asks: Sequence[Ask]) -> Iterator[Fault]:
    if limit < MEBIBYTE:
        yield Fault(path, f"is {format_quantity(limit)}, which is below 1Mi", "Write it like 4Gi")
    for found in filter(None, (_PROFILE.fullmatch(name) for ask in asks for name in _profiles(ask))):
        if limit > int(found["gigabytes"]) * 1024**3:
            complaint = f"is {format_quantity(limit)}, which is more than a {found[0]} partition has"
            yield Fault(path, complaint, "Lower the limit, or select a bigger profile")


def _profiles(ask: Ask) -> list[str]:
    return [found[1] for text in ask.selectors if (found := _CHOOSES_PROFILE.fullmatch(text.strip()))]
