"""Reads a SPEC of simulated GPUs, `MODEL[:COUNT][@mig[=PROFILE/...]],...`, and places them in a machine.

A SPEC may instead name a file of custom GPUs, which custom.py reads.
"""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from adapters.fake_gpu.mig import with_partitions
from adapters.fake_gpu.models import MODELS, Model
from adapters.fake_gpu.state import Hardware, uuid_for
from core.errors import BadInput, Code
from core.model.gpu import NVSWITCH

MAX_GPUS = 200
"""Each GPU takes a PCI bus number, and a machine has 256."""

_FIRST_BUS = 0x10
_GPUS_PER_SWITCH = 2
_GPUS_PER_ROOT = 4

_ITEM = re.compile(r"(?P<model>[^:@]+)(?::\s*(?P<count>[0-9]{1,9})\s*)?(?P<mig>@mig(?:=(?P<profiles>.+))?)?")


@dataclass(frozen=True)
class GpuSpec:
    """Describes one GPU that a SPEC asks for."""

    model: Model
    mig_profiles: tuple[str, ...] | None = None
    """None leaves MIG mode off."""
    persistence_mode: bool = True
    uuid: str | None = None
    minor: int | None = None
    clique: str | None = None


@dataclass(frozen=True)
class NodeSpec:
    """Describes the node that a SPEC asks for. Amounts are Kubernetes quantities, by resource name."""

    gpus: tuple[GpuSpec, ...]
    labels: Mapping[str, str] = field(default_factory=dict)
    capacity: Mapping[str, str] = field(default_factory=dict)
    allocatable: Mapping[str, str] = field(default_factory=dict)

    def status(self) -> dict[str, dict[str, str]]:
        """Return the Node's status, which is empty if the SPEC describes only GPUs."""
        amounts = {"capacity": dict(self.capacity), "allocatable": dict(self.allocatable)}
        return amounts if self.capacity else {}


def names_a_file(spec: str) -> bool:
    return spec.lower().endswith((".yaml", ".yml", ".json")) or ("/" in spec and "@" not in spec)


def parse_spec(spec: str) -> tuple[GpuSpec, ...]:
    if spec.strip().lower() == "none":
        return ()
    return repeat([_parse_item(item.strip()) for item in spec.lower().strip(", \t\r\n").split(",")])


def repeat(groups: list[tuple[GpuSpec, int]]) -> tuple[GpuSpec, ...]:
    """Return each GPU as many times as its count says. Raises BadInput if that is too many."""
    if (total := sum(count for _, count in groups)) > MAX_GPUS:
        raise BadInput(
            Code.BAD_GPU_SPEC, f"{total} GPUs are too many for one node", f"Use at most {MAX_GPUS}"
        )
    return tuple(gpu for gpu, count in groups for _ in range(count))


def model_named(name: str) -> Model:
    typed = name.strip().lower()
    if model := MODELS.get(typed):
        return model
    alike = [known for known in MODELS if known.startswith(typed) or known in typed.split()]
    alike = alike or difflib.get_close_matches(typed, MODELS, 1)
    hint = f"Did you mean {' or '.join(alike)}? " if typed and alike else ""
    raise BadInput(
        Code.BAD_GPU_SPEC, f"There is no GPU model {name!r}", f"{hint}The models are {', '.join(MODELS)}"
    )


def _parse_item(item: str) -> tuple[GpuSpec, int]:
    match = _ITEM.fullmatch(item)
    if not match:
        raise BadInput(
            Code.BAD_GPU_SPEC,
            f"{item!r} does not describe GPUs",
            "Write MODEL[:COUNT][@mig[=PROFILE/...]], such as p4:4 or t4,h100:2",
        )
    gpu = GpuSpec(model_named(match["model"].strip()))
    if match["mig"]:
        gpu = replace(gpu, mig_profiles=tuple(match["profiles"].split("/")) if match["profiles"] else ())
    return gpu, int(match["count"] or 1)


def lay_out(specs: Sequence[GpuSpec], node_name: str) -> tuple[Hardware, ...]:
    """Place GPUs in a machine: give them their identities, buses, NVLinks and MIG partitions."""
    links = _nvlinks(specs)
    gpus = tuple(_place(spec, index, node_name, links[index]) for index, spec in enumerate(specs))
    names = Counter(name for gpu in gpus for name in (f"UUID {gpu.uuid}", f"minor {gpu.minor}"))
    if repeated := [name for name, count in names.items() if count > 1]:
        raise BadInput(Code.BAD_GPU_SPEC, f"Two GPUs have the {repeated[0]}", "Give each its own")
    return gpus


def _place(spec: GpuSpec, index: int, node_name: str, nvlinks: tuple[str, ...]) -> Hardware:
    identity = spec.uuid or uuid_for("GPU", f"{node_name}/{index}")
    root, switch = index // _GPUS_PER_ROOT, index // _GPUS_PER_SWITCH
    profiles = spec.mig_profiles
    return Hardware(
        model=spec.model,
        index=index,
        minor=index if spec.minor is None else spec.minor,
        uuid=identity,
        pci_bus_id=_bus_id(index),
        pci_path=(f"pci{root:04x}:00", f"{root:04x}:00:{switch % _GPUS_PER_ROOT + 1:02x}.0"),
        numa_node=root % 2,
        nvlinks=nvlinks,
        persistence_mode=spec.persistence_mode,
        mig_enabled=profiles is not None,
        mig_instances=() if profiles is None else with_partitions(spec.model, identity, profiles),
        clique=spec.clique,
    )


def _bus_id(index: int) -> str:
    return f"{index // _GPUS_PER_ROOT:04x}:{_FIRST_BUS + index:02x}:00.0"


def _nvlinks(specs: Sequence[GpuSpec]) -> dict[int, tuple[str, ...]]:
    """Return each GPU's NVLinks. GPUs made for an NVSwitch join it, and others pair up by model."""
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
