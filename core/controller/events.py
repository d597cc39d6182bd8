"""Defines the problems that the controller reports on claims, and queues them to be sent as Events."""

from itertools import islice

from core.controller.scheduler_backoff import LONGEST_WAIT_SECONDS
from core.errors import Code, Problem
from core.model.claim import ObjectRef
from core.model.immediate_claim import IMMEDIATE, MODE_ANNOTATION, WatchedClaim
from core.model.resource_slice import Taint

_WAIT_FOR_FIRST_CONSUMER = "WaitForFirstConsumer"

BEHIND_SCHEDULER = Problem(
    Code.ALLOCATION_DEFERRED,
    "The scheduler is allocating other claims, and goes first so that no device is given twice",
    f"Wait: the claim is tried within {LONGEST_WAIT_SECONDS} s",
)
BEHIND_HARD_CLAIMS = Problem(
    Code.ALLOCATION_DEFERRED,
    "The claim needs a long search, and waits for those of other claims to end",
    "Wait, or use fewer requests, constraints and alternatives",
)


class ClaimEventQueue:
    """Queues one Event for each claim. None is sent twice in a row, or after it has stopped being true."""

    def __init__(self) -> None:
        self._unsent: dict[ObjectRef, Problem] = {}
        self._sent: dict[ObjectRef, Problem] = {}

    def __bool__(self) -> bool:
        return bool(self._unsent)

    def report(self, claim: WatchedClaim, problem: Problem) -> None:
        self.retract(claim)
        if self._sent.get(claim.ref) != problem:
            self._unsent[claim.ref] = problem

    def retract(self, claim: WatchedClaim) -> None:
        """Drop the claim's Event if it has not been sent yet."""
        self._unsent.pop(claim.ref, None)

    def forget(self, claim: WatchedClaim) -> None:
        self.retract(claim)
        self._sent.pop(claim.ref, None)

    def allow_repeats(self) -> None:
        self._sent.clear()

    def take(self, most: int) -> dict[ObjectRef, Problem]:
        """Return the oldest unsent Events, which count as sent from here on."""
        taken = {ref: self._unsent.pop(ref) for ref in list(islice(self._unsent, most))}
        self._sent.update(taken)
        return taken


def is_immediate(mode: str) -> bool:
    return mode.strip().lower() == IMMEDIATE.lower()


def mode_fault(mode: str) -> Problem | None:
    """Return a problem if the annotation's value is neither of the two allocation modes."""
    if is_immediate(mode) or mode.strip().lower() == _WAIT_FOR_FIRST_CONSUMER.lower():
        return None
    cause = f"The annotation {MODE_ANNOTATION} is {mode[:64]!r}, so the claim waits for a pod"
    return Problem(Code.BAD_ALLOCATION_MODE, cause, f"Set it to {IMMEDIATE} or {_WAIT_FOR_FIRST_CONSUMER}")


def idle_template(template: ObjectRef) -> Problem:
    return Problem(
        Code.TEMPLATE_RESERVES_NOTHING,
        f"Template {template} is marked {IMMEDIATE}, but templates make claims only for pods, so it reserves "
        "nothing",
        "To hold a GPU before any pod exists, create a ResourceClaim with that annotation",
    )


def collision(node: str, in_use: bool) -> Problem:
    cause = f"Another claim was given the same device or share on {node}"
    if in_use:
        remedy = "End the pods of one of the two, or the agent will refuse to start the later one"
        return Problem(Code.ALLOCATION_COLLIDED, f"{cause}, and both have pods", remedy)
    remedy = "Wait: the claim gets another automatically"
    return Problem(Code.ALLOCATION_COLLIDED, f"{cause}, so this unused allocation was withdrawn", remedy)


def overbooked_gpu() -> Problem:
    cause = "The claim would take more of a shared GPU than its replicas allow"
    return Problem(Code.NO_DEVICES_FIT, cause, "Ask for fewer devices or shares")


def tainted(node: str, device: str, taint: Taint, in_use: bool) -> Problem:
    cause = f"{device} on {node} has the taint {taint}, which evicts the claim's pods"
    if in_use:
        remedy = "Leave the claim without pods for a moment, and it moves to another device"
        return Problem(Code.DEVICE_TAINTED, cause, remedy)
    remedy = "Wait: the claim gets another device automatically"
    return Problem(Code.DEVICE_TAINTED, f"{cause}, so this unused allocation was withdrawn", remedy)


def outdated(in_use: bool) -> Problem:
    cause = (
        "The allocation is from before an upgrade of Kubernetes and has no allocationTimestamp, "
        "so the claim takes new pods only while gpudra's controller runs"
    )
    when = "its last pod has ended" if in_use else "no pending pod could take its devices meanwhile"
    return Problem(Code.ALLOCATION_OUTDATED, cause, f"Wait: it is written again once {when}")


def unreadable_rules(why: Problem) -> Problem:
    cause = f"No immediate claim is allocated while DeviceTaintRules cannot be read. {why.cause}"
    return Problem(why.code, cause, "Let the controller's account list and watch devicetaintrules")


def closed_node(why: str) -> Problem:
    """Return the problem of a node that takes no new claim. `why` follows "The node"."""
    remedy = (
        "Add a node that is ready, not cordoned and within the controller's --node-selector, if it has one"
    )
    return Problem(Code.NO_NODE_FITS, f"The node {why}", remedy)
