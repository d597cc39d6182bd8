"""`gpudra controller --release-claims`: leaves no claim that only a controller could free."""

import logging
import time
from contextlib import closing, suppress

from adapters.k8s.api import CLAIM, Conflict, NotFound
from adapters.k8s.credentials import load_credentials
from adapters.k8s.immediate.claims import decode_watched
from adapters.k8s.immediate.lease import Lease
from adapters.k8s.immediate.writer import ClaimWriter
from adapters.k8s.live import LiveApi
from core.immediate.claims import Release, WatchedClaim
from core.problems import Code, GpudraError, Refusal
from gpudra.controller_service import ControllerSettings

_log = logging.getLogger(__name__)

_MOST_PASSES = 10
# A controller that is being uninstalled may renew its lease a few more times.
_PATIENCE_LEASES = 3


def release_claims(settings: ControllerSettings) -> None:
    with closing(LiveApi(load_credentials(settings.kubeconfig))) as api:
        lease, writer = settings.lease(api), ClaimWriter(api, classes={})
        _take(lease, settings)
        for _ in range(_MOST_PASSES):
            if not (claims := _marked(api)):
                lease.delete()
                return
            for claim in claims:
                if not lease.held:
                    _take(lease, settings)
                _release(writer, claim)
    cause = f"{len(claims)} claims could not be released, such as {claims[0].name}"
    raise Refusal(Code.API_REFUSED, cause, "Mend what the log names, and run this again")


def _take(lease: Lease, settings: ControllerSettings) -> None:
    """A controller that still ran would hold every claim again."""
    deadline = time.monotonic() + _PATIENCE_LEASES * settings.lease_seconds
    while time.monotonic() < deadline:
        lease.contend()
        if lease.held:
            return
        time.sleep(settings.renewal_seconds / 4)
    cause = f"The controller {lease.holder} is still running, and would hold the claims again"
    raise Refusal(Code.CONTROLLER_RUNNING, cause, "Stop it first")


def _marked(api: LiveApi) -> list[WatchedClaim]:
    return [claim for claim in map(decode_watched, api.find(CLAIM)) if claim.marked]


def _release(writer: ClaimWriter, claim: WatchedClaim) -> None:
    """One that fails is met again in the next pass, and holds up no other."""
    try:
        with suppress(Conflict, NotFound):
            writer.make(Release(claim))
            _log.info("Claim %s: released", claim.ref, extra={"claim": claim.ref})
    except GpudraError as error:
        _log.warning("Claim %s: %s", claim.ref, error, extra={"code": error.problem.code, "claim": claim.ref})
