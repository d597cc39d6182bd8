"""Decides the MPS limits of a claim. One that cannot be had fails the claim."""

from collections.abc import Sequence
from fractions import Fraction

from core.cards import Driver
from core.claims import Mps
from core.driver_versions import MULTI_USER_MPS, is_older
from core.node.inventory import Gpu
from core.offering.architectures import abilities
from core.problems import Code, Problem, Refusal
from core.quantity import MEBIBYTE, format_quantity, whole_mebibytes
from core.records import Limits, MpsUse


def own_daemon(name: str, wish: Mps, gpu: Gpu, group: Sequence[Gpu]) -> MpsUse:
    """For a claim that has its devices to itself. `group` is all that the same config covers."""
    limits = Limits(_thread_limit(wish), _memory_limit(wish, gpu, group))
    if not abilities(gpu.card).modern_mps:
        if limits != Limits() or wish.multi_user:
            cause = (
                f"{gpu.card} is older than Volta, so MPS can neither limit clients nor serve several users"
            )
            raise Refusal(Code.SHARING_UNSUPPORTED, cause, "Select a newer card, or leave mpsConfig empty")
        if any(abilities(other.card).modern_mps for other in group):
            cause = f"{gpu.card} is older than Volta, so MPS would drop it beside the claim's newer cards"
            raise Refusal(Code.SHARING_UNSUPPORTED, cause, "Match the cards on their architecture")
    return MpsUse(name, wish.multi_user, limits)


def own_limits(wish: Mps, gpu: Gpu, daemon: MpsUse, share: Fraction | None) -> Limits:
    """For a claim in a daemon that others share. `share` is the memory that it was allocated."""
    threads, memory = _thread_limit(wish), _memory_limit(wish, gpu, [gpu])
    caps = daemon.limits.memory_bytes, share and max(whole_mebibytes(share), MEBIBYTE)
    allowed = min((int(cap) for cap in caps if cap), default=None)
    if memory and allowed and memory > allowed:
        cause = f"The memory limit {_size(memory)} is above the claim's share of {gpu}, {_size(allowed)}"
        raise Refusal(Code.SHARING_CONFLICT, cause, "Lower the limit, or remove it")
    if threads and threads > (daemon.limits.thread_percentage or 100):
        cause = f"The thread limit {threads}% is above each replica's share of {gpu}"
        raise Refusal(
            Code.SHARING_CONFLICT, cause, f"Lower it to {daemon.limits.thread_percentage}, or remove it"
        )
    return Limits(threads, memory or (None if allowed == daemon.limits.memory_bytes else allowed))


def why_no_multi_user(driver: Driver) -> Problem | None:
    if not is_older(driver.version, MULTI_USER_MPS):
        return None
    return Problem(
        Code.DRIVER_TOO_OLD,
        f"The claim asks for multiUser, but MPS in driver {driver.version} serves one user at a time",
        f"Use driver {MULTI_USER_MPS} or later, or remove multiUser and give its containers one runAsUser",
    )


def _thread_limit(wish: Mps) -> int | None:
    """NVIDIA's schema admits 0, which no daemon takes, so under their driver it limits nothing."""
    return wish.active_thread_percentage or None


def _memory_limit(wish: Mps, gpu: Gpu, group: Sequence[Gpu]) -> int | None:
    """A key is a UUID, or a position among the group's UUIDs in alphabetical order."""
    in_order = sorted({each.uuid or each.name for each in group})
    by_key = {key: each for position, each in enumerate(in_order) for key in (each, str(position))}
    limit = wish.memory_limit
    for key, its_limit in wish.device_memory_limits:
        if key not in by_key:
            cause = (
                f"defaultPerDevicePinnedMemoryLimit names {key!r}, which is not one of the claim's devices"
            )
            raise Refusal(
                Code.BAD_CLAIM_CONFIG, cause, f"Use a UUID, or a position from 0 to {len(in_order) - 1}"
            )
        if by_key[key] == (gpu.uuid or gpu.name):
            limit = its_limit
    if limit is None:
        return None
    if limit < MEBIBYTE:
        raise Refusal(
            Code.BAD_CLAIM_CONFIG, f"The memory limit {_size(limit)} is below 1Mi", "Write it like 4Gi"
        )
    if gpu.memory_bytes and limit > gpu.memory_bytes:
        cause = f"The memory limit {_size(limit)} is above the {_size(gpu.memory_bytes)} of {gpu}"
        raise Refusal(Code.BAD_CLAIM_CONFIG, cause, "Lower the limit, or select a device with more memory")
    return whole_mebibytes(limit)


def _size(amount: Fraction | int) -> str:
    return format_quantity(Fraction(amount))
