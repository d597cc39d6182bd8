"""Places cards in a machine: their identities, buses, NVLinks and MIG partitions."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from adapters.fake_gpu.models import MigProfile, Model
from adapters.fake_gpu.state import Hardware, MigInstance
from core.cards import NVSWITCH
from core.problems import BadInput, Code

MOST_CARDS = 200
"""Each card takes a PCI bus number, and a machine has 256."""

_UUID_NAMESPACE = uuid.uuid5(uuid.NAMESPACE_DNS, "gpudra.dev")
_FIRST_BUS = 0x10
_CARDS_PER_SWITCH = 2
_CARDS_PER_ROOT = 4


@dataclass(frozen=True)
class CardSpec:
    """One card that a SPEC asks for."""

    model: Model
    mig_profiles: tuple[str, ...] | None = None
    """None leaves MIG mode off."""
    persistence_mode: bool = True
    uuid: str | None = None
    minor: int | None = None


def lay_out(specs: Sequence[CardSpec], node_name: str) -> tuple[Hardware, ...]:
    links = _nvlinks(specs)
    cards = tuple(_place(spec, index, node_name, links[index]) for index, spec in enumerate(specs))
    names = Counter(name for card in cards for name in (f"UUID {card.uuid}", f"minor {card.minor}"))
    if repeated := [name for name, count in names.items() if count > 1]:
        raise BadInput(Code.BAD_GPU_SPEC, f"Two cards have the {repeated[0]}", "Give each its own")
    return cards


def _place(spec: CardSpec, index: int, node_name: str, nvlinks: tuple[str, ...]) -> Hardware:
    identity = spec.uuid or f"GPU-{uuid.uuid5(_UUID_NAMESPACE, f'{node_name}/{index}')}"
    root, switch = index // _CARDS_PER_ROOT, index // _CARDS_PER_SWITCH
    return Hardware(
        model=spec.model,
        index=index,
        minor=index if spec.minor is None else spec.minor,
        uuid=identity,
        pci_bus_id=_bus_id(index),
        pci_path=(f"pci{root:04x}:00", f"{root:04x}:00:{switch % _CARDS_PER_ROOT + 1:02x}.0"),
        numa_node=root % 2,
        nvlinks=nvlinks,
        persistence_mode=spec.persistence_mode,
        mig_enabled=spec.mig_profiles is not None,
        mig_instances=_partition(spec, identity) if spec.mig_profiles is not None else (),
    )


def _bus_id(index: int) -> str:
    return f"{index // _CARDS_PER_ROOT:04x}:{_FIRST_BUS + index:02x}:00.0"


def _nvlinks(specs: Sequence[CardSpec]) -> dict[int, tuple[str, ...]]:
    """Cards made for a switch all join it. Others are bridged in pairs of one model."""
    links: dict[int, tuple[str, ...]] = defaultdict(tuple)
    unpaired: dict[str, int] = {}
    for index, model in enumerate(spec.model for spec in specs):
        if model.nvswitch:
            links[index] = (NVSWITCH,) * model.nvlinks
        elif (peer := unpaired.pop(model.product_name, None)) is not None:
            links[index], links[peer] = (_bus_id(peer),) * model.nvlinks, (_bus_id(index),) * model.nvlinks
        else:
            unpaired[model.product_name] = index
    return links


def _partition(spec: CardSpec, parent_uuid: str) -> tuple[MigInstance, ...]:
    product, offered = spec.model.product_name, {profile.name: profile for profile in spec.model.mig_profiles}
    if not offered:
        raise BadInput(Code.BAD_GPU_SPEC, f"The {product} has no MIG", "Leave it out, or use an a100-40gb")
    names = spec.mig_profiles or ()
    if unknown := [name for name in names if name not in offered]:
        cause = f"The {product} has no MIG profile {unknown[0]!r}"
        raise BadInput(Code.BAD_GPU_SPEC, cause, f"Its profiles are {', '.join(offered)}")
    wanted = [offered[name] for name in names]
    starts = _fit(wanted, frozenset()) if _within_limits(wanted, spec.model) else None
    if starts is None:
        cause = f"The partitions {'/'.join(names)} do not fit on one {product}"
        raise BadInput(Code.BAD_GPU_SPEC, cause, "Ask for fewer or smaller ones")
    return tuple(
        MigInstance(name, start, f"MIG-{uuid.uuid5(_UUID_NAMESPACE, f'{parent_uuid}/{name}/{start}')}")
        for name, start in zip(names, starts, strict=True)
    )


def _within_limits(wanted: Sequence[MigProfile], model: Model) -> bool:
    compute_slices = max(profile.compute_slices for profile in model.mig_profiles)
    return sum(profile.compute_slices for profile in wanted) <= compute_slices and all(
        wanted.count(profile) <= profile.most for profile in wanted
    )


def _fit(wanted: Sequence[MigProfile], taken: frozenset[int]) -> tuple[int, ...] | None:
    if not wanted:
        return ()
    for start in wanted[0].starts:
        slices = frozenset(range(start, start + wanted[0].size))
        if not slices & taken and (rest := _fit(wanted[1:], taken | slices)) is not None:
            return (start, *rest)
    return None
