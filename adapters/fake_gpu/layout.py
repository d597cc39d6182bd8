"""Places cards in a machine: their identities, buses, NVLinks and MIG partitions."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from adapters.fake_gpu.carving import carve
from adapters.fake_gpu.models import Model
from adapters.fake_gpu.state import Hardware, uuid_for
from core.cards import NVSWITCH
from core.problems import BadInput, Code

MOST_CARDS = 200
"""Each card takes a PCI bus number, and a machine has 256."""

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
    clique: str | None = None


def lay_out(specs: Sequence[CardSpec], node_name: str) -> tuple[Hardware, ...]:
    links = _nvlinks(specs)
    cards = tuple(_place(spec, index, node_name, links[index]) for index, spec in enumerate(specs))
    names = Counter(name for card in cards for name in (f"UUID {card.uuid}", f"minor {card.minor}"))
    if repeated := [name for name, count in names.items() if count > 1]:
        raise BadInput(Code.BAD_GPU_SPEC, f"Two cards have the {repeated[0]}", "Give each its own")
    return cards


def _place(spec: CardSpec, index: int, node_name: str, nvlinks: tuple[str, ...]) -> Hardware:
    identity = spec.uuid or uuid_for("GPU", f"{node_name}/{index}")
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
        mig_instances=carve(spec.model, identity, spec.mig_profiles) if spec.mig_profiles is not None else (),
        clique=spec.clique,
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
