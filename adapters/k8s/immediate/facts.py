"""What `doctor` needs to know of the controller."""

from datetime import UTC, datetime, timedelta

from adapters.k8s.api import CLAIM, LEASE, Api, Json, ref_of
from adapters.k8s.immediate.claims import decode_watched
from adapters.k8s.immediate.lease import LEASE_NAME
from core.fleet.checks.controller import ControllerFacts
from core.problems import Code, GpudraError, Problem

# The lease's times are from the leader's clock, and ours may differ.
_CLOCK_SLACK_SECONDS = 30


def read_controller(api: Api) -> ControllerFacts | Problem:
    try:
        leases = filter(_is_current, api.find(LEASE, fields={"metadata.name": LEASE_NAME}))
        leaders = tuple(f"{ref_of(lease).namespace}/{lease['spec']['holderIdentity']}" for lease in leases)
        claims = () if leaders else map(decode_watched, api.find(CLAIM))
        return ControllerFacts(leaders, tuple(claim.name for claim in claims if claim.demand or claim.marked))
    except GpudraError as error:
        if error.problem.code not in (Code.API_FORBIDDEN, Code.DRA_NOT_SERVED):
            raise
        return error.problem


def _is_current(lease: Json) -> bool:
    spec = lease.get("spec") or {}
    if not spec.get("holderIdentity") or not spec.get("renewTime"):
        return False
    lasts = timedelta(seconds=spec.get("leaseDurationSeconds", 0) + _CLOCK_SLACK_SECONDS)
    return datetime.now(UTC) < datetime.fromisoformat(spec["renewTime"]) + lasts
