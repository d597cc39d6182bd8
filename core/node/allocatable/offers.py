"""The terms on which one GPU or partition is offered."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import assert_never

from core.errors import Code, Problem
from core.model.checkpoint import DeviceKind, MpsLimits, MpsUse
from core.model.config import GPU_RESOURCE, ServingApi, Sharing
from core.model.gpu import ComputeMode, Gpu, MigProfile
from core.model.quantity import whole_mebibytes
from core.node.inventory import NodeDevice

# MERGED: The terms on which one GPU or partition is offered.


@dataclass(frozen=True)
class DeviceOffer:
    device: NodeDevice
    serving_api: ServingApi
    resource: str = GPU_RESOURCE
    replicas: int = 1
    """When shared by memory, the most claims that it can serve."""
    sharing: Sharing = Sharing.TIME_SLICING
    one_each: bool = False
    """A container may not ask for several replicas."""
    on_demand: bool = False
    """Preparing it may make the partition, and switch the GPU's MIG mode."""
    fault: Problem | None = None
    """Why a GPU that no rule excludes cannot be had."""

    @property
    def shared(self) -> bool:
        return self.replicas > 1

    @property
    def mps(self) -> MpsUse | None:
        """The daemon that all who share it use."""
        if not self.shared:
            return None
        match self.sharing:
            case Sharing.TIME_SLICING:
                return None
            case Sharing.MPS:
                memory = self.device.memory_bytes
                limits = MpsLimits(100 // self.replicas, memory and whole_mebibytes(memory // self.replicas))
            case Sharing.MEMORY:
                limits = MpsLimits()  # Each claim brings its own.
            case _:
                assert_never(self.sharing)
        return MpsUse(f"shared-{self.device.name}", multi_user=True, limits=limits)


def mig_resource(profile: MigProfile) -> str:
    """Its name under migStrategy mixed."""
    return f"nvidia.com/mig-{profile.name.replace('+', '.')}"


def by_heading(offers: Sequence[DeviceOffer]) -> dict[str, list[DeviceOffer]]:
    groups = defaultdict(list)
    for offer in offers:
        groups[
            {ServingApi.DRA: "DRA", ServingApi.NONE: "not offered"}.get(offer.serving_api, offer.resource)
        ].append(offer)
    return groups


def outcome(offers: Sequence[DeviceOffer]) -> str:
    """Summarize the offers, as in "nvidia.com/gpu: 1 card x 4 = 4; DRA: 2 cards".

    The wording is fixed, since scenario steps compare the whole text.
    """
    return "; ".join(f"{name}: {_sum(group)}" for name, group in by_heading(offers).items()) or "no cards"


def _sum(offers: Sequence[DeviceOffer]) -> str:
    on_demand = {offer.device.gpu.uuid for offer in offers if offer.on_demand}
    fixed = [offer for offer in offers if not offer.on_demand]
    kinds = Counter((_noun(offer.device.kind), _manner(offer)) for offer in fixed)
    if on_demand:
        kinds["card", " partitioned on demand"] = len(on_demand)
    terms = (f"{count} {noun}{'' if count == 1 else 's'}{manner}" for (noun, manner), count in kinds.items())
    countable = not on_demand and all(offer.sharing is not Sharing.MEMORY for offer in offers)
    total = sum(offer.replicas for offer in offers)
    return " + ".join(terms) + (f" = {total}" if countable and total > len(offers) else "")


def _noun(kind: DeviceKind) -> str:
    match kind:
        case DeviceKind.GPU:
            return "card"
        case DeviceKind.MIG:
            return "partition"
        case _:
            assert_never(kind)


def _manner(offer: DeviceOffer) -> str:
    if not offer.shared:
        return ""
    match offer.sharing:
        case Sharing.TIME_SLICING:
            return f" x {offer.replicas}"
        case Sharing.MPS:
            return f" under MPS x {offer.replicas}"
        case Sharing.MEMORY:
            return " shared by memory"
        case _:
            assert_never(offer.sharing)


# MERGED: What a GPU can do where asking would change it. All else is learnt from the GPU itself.


@dataclass(frozen=True)
class ArchitectureFeatures:
    switches_mig_live: bool = True
    """Without a reset."""
    modern_mps: bool = True
    """Thread limits, memory limits and several users at once."""
    most_mps_clients: int = 48


_BEFORE_VOLTA = ArchitectureFeatures(switches_mig_live=False, modern_mps=False, most_mps_clients=16)
_BEFORE_HOPPER = ArchitectureFeatures(switches_mig_live=False)
# An architecture that is not listed is newer than all that are.
_BY_ARCHITECTURE: dict[str | None, ArchitectureFeatures] = {
    None: _BEFORE_VOLTA,
    **dict.fromkeys(("Kepler", "Maxwell", "Pascal"), _BEFORE_VOLTA),
    **dict.fromkeys(("Volta", "Turing", "Ampere", "Ada Lovelace"), _BEFORE_HOPPER),
}


def architecture_features(gpu: Gpu) -> ArchitectureFeatures:
    return _BY_ARCHITECTURE.get(gpu.architecture, ArchitectureFeatures())


def most_mps_clients(device: NodeDevice) -> int:
    """A partition serves fewer, in proportion to its size."""
    most = architecture_features(device.gpu).most_mps_clients
    match device.kind:
        case DeviceKind.GPU:
            return most
        case DeviceKind.MIG:
            size = device.mig_placement.profile.compute_slices
            return most * size // max((it.compute_slices for it in device.gpu.mig_profiles), default=size)
        case _:
            assert_never(device.kind)


# MERGED: Narrows the offers of a GPU to what can run in the compute mode that its administrator left it in.


def fit_compute_modes(offers: Sequence[DeviceOffer]) -> tuple[list[DeviceOffer], list[Problem]]:
    """Return the offers that can be served, and a warning for each GPU that loses its replicas."""
    fitted = [_fit(offer) for offer in offers]
    return [offer for offer, _ in fitted], [problem for _, problem in fitted if problem]


def mode_conflict(gpu: Gpu, consequence: str) -> Problem:
    mode = gpu.compute_mode or ComputeMode.DEFAULT
    return Problem(
        Code.COMPUTE_MODE_CONFLICT,
        f"{gpu} was left in compute mode {mode.value}, {consequence}",
        f"Run `nvidia-smi -i {gpu.index} -c DEFAULT` on the node",
    )


def _fit(offer: DeviceOffer) -> tuple[DeviceOffer, Problem | None]:
    gpu = offer.device.gpu
    if offer.serving_api is ServingApi.NONE:
        return offer, None
    if offer.device.compute_mode is ComputeMode.PROHIBITED:
        fault = mode_conflict(gpu, "which admits no process, so it is not offered")
        # A daemon's lease would set a mode of its own, and so hide the administrator's next change.
        return replace(offer, fault=fault, replicas=1 if offer.mps else offer.replicas), None
    if offer.device.admits_one_process and offer.shared and not offer.mps:
        consequence = (
            f"which admits one process, so it is offered once instead of as {offer.replicas} replicas"
        )
        return replace(offer, replicas=1), mode_conflict(gpu, consequence)
    return offer, None
