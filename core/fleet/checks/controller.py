"""The controller of immediate claims."""

from dataclasses import dataclass

from core.fleet.findings import Verdict, failure, judged, skipped
from core.problems import Code, Problem


@dataclass(frozen=True)
class ControllerFacts:
    leaders: tuple[str, ...]
    """Each as `namespace/holder`, for the leases that are still being renewed."""
    dependents: tuple[str, ...] = ()
    """The claims that need a controller. Read only if there is no leader."""


def check_controller(facts: ControllerFacts | Problem) -> Verdict:
    if isinstance(facts, Problem):
        return skipped(facts.cause)
    if len(facts.leaders) > 1:
        cause = f"Controllers with leases in different namespaces all lead: {', '.join(facts.leaders)}"
        problem = Problem(
            Code.SEVERAL_CONTROLLERS, cause, "Stop all but one, or give them one --lease-namespace"
        )
        return judged(f"{len(facts.leaders)} controllers lead", [failure(problem)])
    if facts.leaders:
        return judged(f"{facts.leaders[0]} leads")
    if not facts.dependents:
        return judged("No controller leads, and no claim is immediate")
    first, *others = facts.dependents
    problem = Problem(
        Code.NO_CONTROLLER,
        f"Nothing allocates or frees the immediate claim {first}"
        + (f" and {len(others)} more" if others else ""),
        "Check the controller's pod (chart value `immediateClaims.enabled`), or let the claims go with "
        "`gpudra controller --release-claims`",
    )
    return judged("No controller leads", [failure(problem)])
