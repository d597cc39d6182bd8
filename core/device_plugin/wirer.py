"""Makes each leased device ready before the kubelet asks for it, so that Allocate has only to answer."""

from collections.abc import Sequence
from contextlib import suppress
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

# A daemon that cannot start takes seconds to say so, and other cards wait meanwhile.
_RETRY_SECONDS = 5
_LOOK_SECONDS = 5


@dataclass(frozen=True)
class _Attempt:
    terms: tuple[Offer, Driver, PluginOptions, ContainerEdits | None]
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
        self._common: ContainerEdits | None = None
        """What every container gets of the host's files, unless some are missing."""
        self._looked_at = 0.0

    def is_outdated(self) -> bool:
        """A toolkit or a socket may come or go under the same driver, and a spec must name what exists."""
        before = self._common
        if self._attempts and self._clock.seconds() - self._looked_at >= _LOOK_SECONDS:
            self._look_at_host()
        return self._common != before

    def wire(
        self, offers: Sequence[Offer], driver: Driver, options: PluginOptions
    ) -> dict[str, Wiring | Problem]:
        """By device name. One that was wired on the same terms last time is not touched."""
        before, self._attempts = self._attempts, {}
        if offers:
            self._look_at_host()
        for offer in offers:
            last, now = before.get(offer.gpu.name), self._clock.seconds()
            terms = offer, driver, options, self._common
            if (
                not last
                or last.terms != terms
                or (isinstance(last.outcome, Problem) and now - last.at >= _RETRY_SECONDS)
            ):
                last = _Attempt(terms, self._attempt(offer, options), now)
            self._attempts[offer.gpu.name] = last
        outcomes = {name: it.outcome for name, it in self._attempts.items()}
        matches = self._fitter.indexes_match_nvml()
        return {
            name: replace(it, index_matches_nvml=matches) if isinstance(it, Wiring) else it
            for name, it in outcomes.items()
        }

    def _look_at_host(self) -> None:
        self._common, self._looked_at = None, self._clock.seconds()
        with suppress(GpudraError):
            self._common = self._fitter.common_edits()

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
        extras = self._fitter.extra_edits()
        direct, channels = ContainerEdits(env=extras.env) + fitting.mps_edits, channels_in(extras)
        try:
            common = self._fitter.common_edits()
            (cdi_id,) = self._fitter.write_spec(lease_uid(offer), common, [fitting])
            edits = common + self._fitter.own_edits(fitting)
        except GpudraError:
            if simulated or pass_nodes or strategies & CDI_STRATEGIES:
                raise
            return Wiring(offer, "", direct, channels)  # NVIDIA's runtime finds the driver by itself.
        nodes = ContainerEdits(device_nodes=edits.device_nodes if pass_nodes else ())
        return Wiring(offer, cdi_id, edits if simulated else nodes + direct, channels)
