"""Who is in a request's way, and with what."""

from collections.abc import Callable, Iterator

from core.allocation.misfit import Contention, Overdraft, Reason, Shortage
from core.allocation.usage import Usage
from core.claims import AllocatedDevice
from core.explain.wording import first_few
from core.holders import Holder
from core.quantity import format_quantity

HolderOf = Callable[[str], Holder]
"""Finds who is behind a claim, given the key under which `Usage` has the claim."""

_MOST_PODS_NAMED = 3
_MOST_DEVICES_NAMED = 8


def holders(reason: Reason, usage: Usage, holder_of: HolderOf) -> Iterator[str]:
    parts: dict[str, dict[str, None]] = {}
    for claim, result in _in_the_way(reason, usage):
        parts.setdefault(claim, {})[_part(result)] = None
    for claim, names in parts.items():
        are = "is" if len(names) == 1 else "are"
        holder = _holder(holder_of(claim))
        yield f"{first_few(list(names), _MOST_DEVICES_NAMED)} {are} held by {holder}"


def _in_the_way(reason: Reason, usage: Usage) -> Iterator[tuple[str, AllocatedDevice]]:
    """A claim that blocks a device without having it has another part of the same card."""
    blockers = dict.fromkeys(reason.takers if isinstance(reason, Overdraft) else ())
    for device, claim in reason.held if isinstance(reason, Shortage | Contention) else ():
        if own := [use for use in usage.uses(device) if use[0] == claim]:
            yield from own
        else:
            blockers[claim] = None
    yield from ((claim, result) for claim in blockers for result in usage.results(claim))


def _part(result: AllocatedDevice) -> str:
    if result.consumed is None:
        return result.device
    amounts = ", ".join(f"{name}: {format_quantity(amount)}" for name, amount in result.consumed if amount)
    return f"a share of {result.device}" + (amounts and f" ({amounts})")


def _holder(holder: Holder) -> str:
    pods = list(map(str, holder.pods))
    users = f"pod{'s' * (len(pods) > 1)} {first_few(pods, _MOST_PODS_NAMED)}" if pods else "no pod"
    if holder.for_limits and pods:
        return users + (f", as {' and '.join(holder.resources)}" if holder.resources else ", for its limits")
    return f"claim {holder.claim}, for {users}"
