"""Looks at the host for what would keep pods from their cards, though the agent itself runs well."""

from collections.abc import Iterator

from adapters.disk import neighbours, runtime
from adapters.disk.folder import DiskFolder
from adapters.k8s.own_node import OwnNode
from core.config import ListStrategy
from core.device_plugin.grants import CDI_STRATEGIES
from core.fleet.checks.software import idle_deadlock
from core.offering.listing import Listing
from core.problems import Code, Problem, Unreachable
from core.report import Door
from gpudra.settings import Settings


def require_cdi_folder(settings: Settings) -> None:
    """One that is not there yet is made with the first spec."""
    try:
        DiskFolder(settings.cdi_folder).names()
    except Unreachable as error:
        remedy = "Give --cdi-root, or the chart's cdiRoot, a folder in which the runtime looks for CDI specs"
        raise Unreachable(error.problem.code, error.problem.cause, remedy) from error


def host_problems(settings: Settings, listing: Listing | None, real: bool, node: OwnNode) -> list[Problem]:
    found = [neighbours.foreign_device_plugin(settings.kubelet_socket.parent)]
    if listing and settings.driver.host_seen_at:
        found += _runtime_problems(settings, listing, real, node.runtime_version())
    if listing and listing.uses_dra:
        found.append(idle_deadlock(node.kubelet_version()))
    return list(filter(None, found))


def _runtime_problems(
    settings: Settings, listing: Listing, real: bool, version: str
) -> Iterator[Problem | None]:
    host, strategies = settings.driver.host_seen_at, listing.policy.options.list_strategies
    assert host
    # The kubelet itself gives a container its simulated cards, whatever the strategy.
    classic = real and listing.through(Door.DEVICE_PLUGIN)
    by_cdi = bool(CDI_STRATEGIES.intersection(strategies))
    if listing.through(Door.DRA) or (classic and by_cdi):
        yield runtime.cdi_problem(host, version)
    if classic and not by_cdi and runtime.has_nvidia_runtime(host) is False:
        yield _no_nvidia_runtime(strategies[0])


def _no_nvidia_runtime(strategy: ListStrategy) -> Problem:
    return Problem(
        Code.NVIDIA_RUNTIME_MISSING,
        f"The deviceListStrategy {strategy} needs NVIDIA's container runtime, which this node "
        "lacks, so pods would start without their GPUs",
        "Set deviceListStrategy to cdi-cri, or install the NVIDIA Container Toolkit",
    )
