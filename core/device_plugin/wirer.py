"""Makes each leased device ready before the kubelet asks for it, so that Allocate has only to answer."""

from collections.abc import Sequence
from dataclasses import dataclass

from core.cards import Driver
from core.config import PluginOptions
from core.device_plugin.grants import CDI_STRATEGIES, RUNTIME_STRATEGIES, Wiring
from core.device_plugin.leases import lease_uid
from core.edits import ContainerEdits
from core.fitting.fitter import Fitter, Fitting
from core.node.ledger import Ledger
from core.offering.offers import Offer
from core.ports.clock import Clock
from core.ports.cluster import Reporter
from core.ports.gpus import Gpus
from core.problems import GpudraError, Problem

# A daemon that cannot start takes seconds to say so, and other cards wait meanwhile.
_RETRY_SECONDS = 5


@dataclass(frozen=True)
class _Attempt:
    terms: tuple[Offer, Driver, PluginOptions]
    outcome: Wiring | Problem
    at: float


class Wirer:
    """For one thread."""

    def __init__(self, ledger: Ledger, fitter: Fitter, gpus: Gpus, reporter: Reporter, clock: Clock) -> None:
        self._ledger = ledger
        self._fitter = fitter
        self._gpus = gpus
        self._reporter = reporter
        self._clock = clock
        self._attempts: dict[str, _Attempt] = {}

    def wire(
        self, offers: Sequence[Offer], driver: Driver, options: PluginOptions
    ) -> dict[str, Wiring | Problem]:
        """By device name. One that was wired on the same terms last time is not touched."""
        before, self._attempts = self._attempts, {}
        for offer in offers:
            last, terms, now = before.get(offer.gpu.name), (offer, driver, options), self._clock.seconds()
            if (
                not last
                or last.terms != terms
                or (isinstance(last.outcome, Problem) and now - last.at >= _RETRY_SECONDS)
            ):
                last = _Attempt(terms, self._attempt(offer, options), now)
            self._attempts[offer.gpu.name] = last
        return {name: attempt.outcome for name, attempt in self._attempts.items()}

    def _attempt(self, offer: Offer, options: PluginOptions) -> Wiring | Problem:
        with self._ledger.locking([offer.gpu.card.uuid]):
            lease = self._ledger.get(lease_uid(offer))
            assert lease, "only a leased device is wired"
            try:
                (fitting,), problems = self._fitter.set_up(lease)
                for problem in problems:
                    self._reporter.warn_node(problem)
                return self._wiring(offer, fitting, options)
            except GpudraError as error:
                return error.problem

    def _wiring(self, offer: Offer, fitting: Fitting, options: PluginOptions) -> Wiring:
        """There is a spec under any strategy: after a reboot the kubelet replays its old answers."""
        strategies, simulated = set(options.list_strategies), not self._gpus.needs_nvidia_runtime
        pass_nodes = options.pass_device_specs and bool(strategies & RUNTIME_STRATEGIES)
        try:
            common = self._fitter.common_edits()
            (cdi_id,) = self._fitter.write_spec(lease_uid(offer), common, [fitting])
            edits = common + self._fitter.own_edits(fitting)
        except GpudraError:
            if simulated or pass_nodes or strategies & CDI_STRATEGIES:
                raise
            return Wiring(offer, direct=fitting.mps_edits)  # NVIDIA's runtime finds the driver by itself.
        nodes = ContainerEdits(device_nodes=edits.device_nodes if pass_nodes else ())
        return Wiring(offer, cdi_id, edits if simulated else nodes + fitting.mps_edits)
