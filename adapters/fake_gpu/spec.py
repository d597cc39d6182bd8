"""Reads a SPEC of simulated GPUs, `MODEL[:COUNT][@mig[=PROFILE/...]],...`, and places them in a machine.

A SPEC may instead be a cloud's instance type, `TYPE[@mig[=PROFILE/...]]`, or name a file of custom GPUs,
which custom.py reads.
"""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from adapters.fake_gpu.instance_types import INSTANCE_TYPES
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
# AWS's, Google's and Azure's names have these forms. No list of models does, even as a label spells it.
_INSTANCE_TYPE = re.compile(r"[a-z][a-z0-9-]*\.[0-9]*[a-z]+|[a-z][0-9][a-z]?-[a-z]+-[a-z0-9]+|standard_\w+")
_LEAST_LIKENESS = 0.7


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


def spec_in_label(value: str) -> str:
    """Return the SPEC in a label's value. Except in an instance type, `.` stands for `:` and `_` for `,`."""
    return value if _INSTANCE_TYPE.fullmatch(value.lower()) else value.replace(".", ":").replace("_", ",")


def parse_spec(spec: str) -> tuple[GpuSpec, ...]:
    return parse_node_spec(spec).gpus


def parse_node_spec(spec: str) -> NodeSpec:
    if spec.strip().lower() == "none":
        return NodeSpec(())
    items = [item.strip() for item in spec.lower().strip(", \t\r\n").split(",")]
    name, at, mig = items[0].partition("@")
    if len(items) == 1 and (instance := INSTANCE_TYPES.get(name.strip())):
        gpu = _parse_item(f"{instance.model}{at}{mig}")[0]
        gpus = (gpu,) * instance.gpu_count
        return NodeSpec(gpus, instance.labels(), instance.capacity(), instance.allocatable())
    return NodeSpec(repeat([_parse_item(item) for item in items]))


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
    if (name := match["model"].strip()) not in MODELS:
        _refuse_instance_type(name)
    gpu = GpuSpec(model_named(name))
    if match["mig"]:
        gpu = replace(gpu, mig_profiles=tuple(match["profiles"].split("/")) if match["profiles"] else ())
    return gpu, int(match["count"] or 1)


def _refuse_instance_type(name: str) -> None:
    """Raise BadInput if what stands for a model is an instance type, or seems meant for one."""
    if instance := INSTANCE_TYPES.get(name):
        cause = f"{instance.name} is a whole node, so it takes no count and no other GPUs"
        remedy = f"Write it alone. For several such nodes, give --node NAME:COUNT={instance.name}"
        raise BadInput(Code.BAD_GPU_SPEC, cause, remedy)
    nearest = difflib.get_close_matches(name, INSTANCE_TYPES, cutoff=_LEAST_LIKENESS)
    if nearest or _INSTANCE_TYPE.fullmatch(name):
        names = " or ".join(INSTANCE_TYPES[each].name for each in nearest)
        hint = f"Did you mean {names}? " if nearest else ""
        remedy = f"{hint}For a type that is not built in, give a file with its gpus, cpu, memory and labels"
        raise BadInput(Code.BAD_GPU_SPEC, f"The instance type {name!r} is not known", remedy)


def lay_out(specs: Sequence[GpuSpec], node_name: str) -> tuple[Hardware, ...]:
    """Place GPUs in a machine: give them their identities, buses, NVLinks and MIG partitions."""
    links = _nvlinks(specs)
    gpus = tuple(_place(spec, index, node_name, links[index]) for index, spec in enumerate(specs))
    names = Counter(name for gpu in gpus for name in (f"UUID {gpu.uuid}", f"minor {gpu.minor}"))
    if repeated := [name for name, count in names.items() if count > 1]:
        raise BadInput(Code.BAD_GPU_SPEC, f"Two GPUs have the {repeated[0]}", "Give each its own")
    return gpus


def gpu_uuid(spec: GpuSpec, index: int, node_name: str) -> str:
    return spec.uuid or uuid_for("GPU", f"{node_name}/{index}")


def _place(spec: GpuSpec, index: int, node_name: str, nvlinks: tuple[str, ...]) -> Hardware:
    identity = gpu_uuid(spec, index, node_name)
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
