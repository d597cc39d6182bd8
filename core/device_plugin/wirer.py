"""Makes each leased device ready before the kubelet asks for it, so that Allocate has only to answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from core.cards import Driver
from core.config import PluginOptions
from core.device_plugin.grants import CDI_STRATEGIES, RUNTIME_STRATEGIES, Wiring
from core.device_plugin.terms import lease_uid
from core.edits import ContainerEdits
from core.extras import channels_in
from core.fitting.fitter import Fitter, Fitting
from core.node.ledger import Ledger
from core.offering.offers import Offer
from core.ports.clock import Clock
from core.ports.cluster import Reporter
from core.ports.gpus import Gpus
from core.problems import GpudraError, Problem

# A daemon that cannot start takes seconds to say so, and the card's worker has other work too.
_RETRY_SECONDS = 5


@dataclass(frozen=True)
class HostTerms:
    """All that a device's wiring depends on, apart from its offer."""

    driver: Driver
    options: PluginOptions
    common: ContainerEdits | None
    """What every container gets of the host's files, unless some are missing."""
    by_cdi_alone: bool


@dataclass(frozen=True)
class _Attempt:
    terms: tuple[Offer, HostTerms]
    outcome: Wiring | Problem
    ended_at: float


class Wirer:
    """Each card is wired by its own worker."""

    def __init__(self, ledger: Ledger, fitter: Fitter, gpus: Gpus, reporter: Reporter, clock: Clock) -> None:
        self._ledger = ledger
        self._fitter = fitter
        self._gpus = gpus
        self._reporter = reporter
        self._clock = clock
        self._attempts: dict[str, dict[str, _Attempt]] = {}
        """By card, and then by device name."""

    def wire(self, uuid: str, offers: Sequence[Offer], host: HostTerms | None) -> dict[str, Wiring | Problem]:
        """Return the outcomes by device name. A device that was wired on the same terms is not touched."""
        before, attempts = self._attempts.pop(uuid, {}), {}
        if host is None:
            return {}
        for offer in offers:
            last = before.get(offer.device.name)
            if not last or last.terms != (offer, host) or self._is_due_again(last):
                last = _Attempt((offer, host), self._attempt(offer, host), self._clock.seconds())
            attempts[offer.device.name] = last
        self._attempts[uuid] = attempts
        return {name: it.outcome for name, it in attempts.items()}

    def _is_due_again(self, last: _Attempt) -> bool:
        return isinstance(last.outcome, Problem) and self._clock.seconds() - last.ended_at >= _RETRY_SECONDS

    def _attempt(self, offer: Offer, host: HostTerms) -> Wiring | Problem:
        with self._ledger.locking([offer.device.card.uuid]):
            lease = self._ledger.get(lease_uid(offer))
            assert lease, "only a leased device is wired"
            try:
                (fitting,), problems = self._fitter.set_up(lease)
                for problem in problems:
                    self._reporter.warn_node(problem)
                wiring = self._wiring(offer, fitting, host.options)
            except GpudraError as error:
                return error.problem
        # A CDI spec displaces only the first mount at each path. That must be the pod's, not a copy of ours.
        return replace(wiring, direct=replace(wiring.direct, mounts=())) if host.by_cdi_alone else wiring

    def _wiring(self, offer: Offer, fitting: Fitting, options: PluginOptions) -> Wiring:
        """There is a spec under any strategy: after a reboot the kubelet replays its old answers."""
        strategies, simulated = set(options.list_strategies), not self._gpus.needs_nvidia_runtime
        pass_nodes = options.pass_device_specs and bool(strategies & RUNTIME_STRATEGIES)
        extras = self._fitter.extra_edits()
        direct, channels = ContainerEdits(env=extras.env) + fitting.mps_edits, channels_in(extras)
        try:
            common = self._fitter.common_edits()
            (cdi_id,) = self._fitter.write_spec(lease_uid(offer), common, [fitting])
            edits = common + self._fitter.own_edits(fitting)
        except GpudraError:
            if simulated or pass_nodes or strategies & CDI_STRATEGIES:
                raise
            return Wiring(offer, options, "", direct, channels)  # NVIDIA's runtime finds the driver.
        nodes = ContainerEdits(device_nodes=edits.device_nodes if pass_nodes else ())
        return Wiring(offer, options, cdi_id, edits if simulated else nodes + direct, channels)
