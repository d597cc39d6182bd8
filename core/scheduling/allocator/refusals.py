"""Builds the errors that stop a pod on every node, and the problems of a search that was given up.

By contrast, `Unsatisfiable` only sends the pod on to the next node.
"""

from collections.abc import Iterable, Sequence

from core.errors import Code, Problem, Refusal
from core.model.claim_spec import (
    IMEX_CHANNEL_CLASS,
    LIMITS_CLAIM,
    MAX_DEVICES,
    VFIO_CLASS,
    DeviceConstraint,
    SubRequest,
)
from core.scheduling.allocator.reasons import UnusablePool
from core.scheduling.allocator.shortage import (
    LEAVE_TO_SCHEDULER,
    NARROW_ALL,
    NO_VFIO,
    Phrase,
    clause,
    name_claim,
    name_claims,
    name_fields,
    name_request,
    name_selector,
    sentence,
)

_MAX_CLASSES_SHOWN = 7
_UNSUPPORTED_CLASSES = {
    VFIO_CLASS: sentence(NO_VFIO),
    IMEX_CHANNEL_CLASS: (
        "ComputeDomains and their IMEX channels are not served or simulated by gpudra: on a cluster, install "
        "NVIDIA's compute-domain driver beside it, and for a simulation leave this claim out"
    ),
}


def class_not_found(claim: str, subrequest: SubRequest, classes: Iterable[str]) -> Refusal:
    # The chart has a class for each MIG profile, and the general ones have the shortest names.
    names = sorted(set(classes) - {VFIO_CLASS}, key=lambda name: (len(name), name))
    known = ", ".join(sorted(names[:_MAX_CLASSES_SHOWN]))
    if omitted := len(names[_MAX_CLASSES_SHOWN:]):
        known += f" and {omitted} more"
    remedy = f"Create it, or use one of {known}" if known else "Create it; the cluster has no DeviceClass yet"
    return Refusal(
        Code.DEVICE_CLASS_NOT_FOUND,
        Phrase(
            "Request ",
            name_request(claim, subrequest.name),
            f" names the DeviceClass {subrequest.device_class}, which does not exist",
        ),
        _UNSUPPORTED_CLASSES.get(subrequest.device_class, remedy),
    )


def unsupported(owner: str, fields: Sequence[str]) -> Refusal:
    return Refusal(
        Code.FEATURE_UNSUPPORTED,
        Phrase(sentence(owner), f" uses {name_fields(fields)}, which gpudra does not support"),
        f"Do without that, or {LEAVE_TO_SCHEDULER}",
    )


def bad_selector(
    claim: str, subrequest: SubRequest, expression: str, device_class: str | None, error: Problem
) -> Refusal:
    return Refusal(
        error.code,
        Phrase(
            "For request ",
            name_request(claim, subrequest.name),
            f", {name_selector(expression, device_class)} failed: {clause(error.cause)}",
        ),
        error.remedy,
    )


def too_many_devices(claim: str, wanted: int, by_all: bool) -> Refusal:
    """Refuse a claim for too many devices. `by_all` says that `allocationMode: All` adds to the count."""
    if claim == LIMITS_CLAIM:
        return Refusal(
            Code.NO_DEVICES_FIT,
            f"The pod's limits ask for {wanted} devices, and under DRA they can get at most {MAX_DEVICES}",
            "Ask for fewer, or use several ResourceClaims",
        )
    which = ", counting all that match" if by_all else ""
    return Refusal(
        Code.NO_DEVICES_FIT,
        Phrase(
            sentence(name_claim(claim)),
            f" asks for {wanted} devices{which}, and a claim can hold at most {MAX_DEVICES}",
        ),
        sentence(NARROW_ALL) if by_all else "Ask for fewer, or split it into several claims",
    )


def all_breaks_constraint(claim: str, subrequest: SubRequest, constraint: DeviceConstraint) -> Refusal:
    return Refusal(
        Code.NO_DEVICES_FIT,
        Phrase(
            "Request ",
            name_request(claim, subrequest.name),
            " asks for all matching devices, "
            f"and they break the claim's constraint on {constraint.attribute}",
        ),
        "Ask for a count, narrow the selectors, or drop the constraint",
    )


def all_of_unusable_pool(claim: str, subrequest: SubRequest, pool: UnusablePool) -> Refusal:
    return Refusal(
        Code.NO_DEVICES_FIT,
        Phrase(
            "Request ",
            name_request(claim, subrequest.name),
            f" asks for all matching devices, but the pool {pool.pool} of {pool.driver} {pool.flaw}",
        ),
        sentence(pool.remedy),
    )


def too_hard(claims: Sequence[str], steps: int) -> Problem:
    return Problem(
        Code.ALLOCATION_TOO_HARD,
        Phrase(
            "The search for the devices of ",
            name_claims(claims),
            f" was given up after {steps:,} steps, so there may be room",
        ),
        "Use fewer requests, constraints and alternatives, or narrower selectors",
    )


def too_costly(claims: Sequence[str], expression: str) -> Problem:
    return Problem(
        Code.SELECTOR_TOO_COSTLY,
        Phrase(
            "The selectors of ",
            name_claims(claims),
            " would take too long for so many devices and were given up, "
            f"so there may be room; the last was {name_selector(expression, None)}",
        ),
        "Use fewer or shorter loops, or put a simple selector first that rules out most devices",
    )
