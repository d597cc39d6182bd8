"""Whether what a claim needs of a card can stand beside what others hold on it. Touches nothing."""

from collections.abc import Iterable, Sequence
from itertools import product

from core.cards import ComputeMode
from core.fitting.device_kinds import HANDLERS
from core.fitting.plan import Step
from core.offering.compute_modes import admits_one_process, mode_conflict
from core.problems import Code, Refusal, refusal
from core.records import Hold, Record, overlap


def require_free(step: Step, holds: Iterable[tuple[Record, Hold]]) -> None:
    """The node is the last guard against one device going to two holders that cannot share it."""
    if step.allocated.admin_access:
        return
    # What a hold must be like for this claim to share its device.
    fellow = (True, step.device.name, step.mps) if step.allocated.shared else None
    for record, hold in holds:
        if hold.admin_access or not overlap(hold.slices, step.device.slices):
            continue
        if hold.released and not HANDLERS[step.device.kind].waits_for(hold):
            continue
        if hold.released or hold.resource or (hold.shared, hold.device, hold.mps) != fellow:
            raise _held(step, record, hold)
        if admits_one_process(step.device.card) and not step.mps and ComputeMode.DEFAULT not in step.settings:
            raise refusal(
                mode_conflict(step.device.card, f"which admits one process, and claim {record.claim} has it")
            )
        if hold.changes:
            _require_same_settings(step, record, hold)


def require_room(step: Step, claims_steps: Sequence[Step], held: int) -> None:
    """The scheduler can overbook a shared device, as when its replicas are reduced under its holders."""
    if not (most := step.most_shares):
        return
    name = step.device.name
    own = (it.allocated for it in claims_steps if it.device.name == name and not it.allocated.admin_access)
    if held + (wanted := sum(allocated.shares for allocated in own)) > most:
        raise Refusal(
            Code.DEVICE_HELD,
            f"The config allows {name} {most} holders; it has {held}, and the claim would add {wanted}",
            "Wait for one to end, or delete the pod so that it is scheduled afresh",
        )


def _held(step: Step, record: Record, hold: Hold) -> Refusal:
    holder = f"pods that have it as {hold.resource}" if hold.resource else f"claim {record.claim}"
    state = "being cleaned up after" if hold.released else "held by"
    remedy = "It is free once those pods have stopped, and the kubelet keeps trying until then"
    return Refusal(Code.DEVICE_HELD, f"{step.device.name} is still {state} {holder}", remedy)


def _require_same_settings(step: Step, record: Record, hold: Hold) -> None:
    for wanted, change in product(step.settings, hold.changes):
        if type(wanted) is type(change.wanted) and wanted is not change.wanted:
            raise Refusal(
                Code.SHARING_CONFLICT,
                f"The claim wants {wanted.value} on {step.device.name}, but shares it with "
                f"claim {record.claim}, which has set {change.wanted.value}",
                "Give every claim on a shared card the same config, or none",
            )
