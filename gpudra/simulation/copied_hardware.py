"""Works out a copied node's GPUs, from its agent's report, its ResourceSlices or its labels."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from adapters.fake_gpu.models import Model
from adapters.fake_gpu.nearest import nearest_model, product_in_label
from adapters.fake_gpu.spec import GpuSpec, lay_out, parse_node_spec, repeat
from adapters.fake_gpu.state import Hardware
from core.errors import BadInput, Code, Problem
from core.model.node_status import GpuReport
from core.model.quantity import MEBIBYTE
from core.model.resource_slice import DRIVER_NAME, PLACEHOLDER, Device, gpu_name_of, without_replica
from core.scheduling.filter.requirements import NodeInfo
from core.scheduling.filter.resource_reasons import gpu_resources, has_dra_gpus

_GPU = "nvidia.com/gpu"
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_PROFILE_COUNT = re.compile(r"nvidia\.com/mig-([0-9]+g\..+)\.count")
# These keep a GPU from use under one config, and may not under another.
_NOT_FAULTS = (Code.GPU_IN_MIG_MODE, Code.CONFIG_UNMET, Code.STARTING, Code.DEVICE_NOT_READY)


@dataclass(frozen=True)
class CopiedHardware:
    gpus: tuple[Hardware, ...]
    driver_version: str | None
    faults: Mapping[str, Problem] = field(default_factory=dict)
    """This says by a GPU's name why the real agent has withdrawn it."""


def has_gpus(node: NodeInfo) -> bool:
    by_label = node.labels.get(f"{_GPU}.present") == "true" or f"{_GPU}.product" in node.labels
    return bool(by_label or gpu_resources(node) or has_dra_gpus(node) or (node.report and node.report.gpus))


def hardware_of(node: NodeInfo) -> CopiedHardware:
    """Raise BadInput if the node does not say enough, or has partitions that no model has."""
    reported = node.report.gpus if node.report else ()
    devices = _devices_by_gpu(node)
    if reported:
        specs = [_from_report(gpu, devices.get(gpu.name, ()), node) for gpu in reported]
    else:
        specs = [_from_devices(name, own, node) for name, own in devices.items()] or _from_labels(node)
    version = (node.report and node.report.driver_version) or node.labels.get(
        "nvidia.com/cuda.driver-version.full"
    )
    return CopiedHardware(
        lay_out(repeat([(spec, 1) for spec in specs]), node.name),
        version if re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){1,2}", version or "") else None,
        {gpu.name: gpu.problem for gpu in reported if gpu.problem and gpu.problem.code not in _NOT_FAULTS},
    )


def _from_report(gpu: GpuReport, devices: Sequence[Device], node: NodeInfo) -> GpuSpec:
    if not gpu.product_name:
        raise _unknown(f"its agent reports no product for {gpu.name}")
    model = nearest_model(gpu.product_name, (gpu.memory_bytes or 0) // MEBIBYTE, _capability(devices, node))
    profiles = [it.profile for it in sorted(gpu.partitions, key=lambda it: it.memory_slices.start)]
    is_empty = gpu.problem is not None and gpu.problem.code is Code.GPU_IN_MIG_MODE
    return _spec(gpu.name, gpu.uuid, model, profiles, is_empty or (gpu.on_demand and model.stores_mig_mode))


def _devices_by_gpu(node: NodeInfo) -> dict[str, list[Device]]:
    by_gpu = defaultdict(list)
    for device in (it for pool in node.pools if pool.driver == DRIVER_NAME for it in pool.devices):
        if device.attributes.get("type") != PLACEHOLDER:
            by_gpu[gpu_name_of(device.name)].append(device)
    return dict(sorted(by_gpu.items(), key=lambda entry: (len(entry[0]), entry[0])))


def _from_devices(name: str, devices: Sequence[Device], node: NodeInfo) -> GpuSpec:
    known = devices[0].attributes
    if "productName" not in known:
        raise _unknown(f"its ResourceSlices give no productName for {name}")
    whole = next((it for it in devices if "profile" not in it.attributes), None)
    memory_mib = int(whole.capacity.get("memory", 0)) // MEBIBYTE if whole else None
    model = nearest_model(str(known["productName"]), memory_mib, _capability(devices, node))
    static = {
        without_replica(it.name): it for it in devices if "profile" in it.attributes and not it.counters
    }
    uuid = known.get("parentUUID") or known.get("uuid")
    profiles = [str(it.attributes["profile"]) for it in static.values()]
    return _spec(name, str(uuid) if uuid else None, model, profiles, in_mig_mode=whole is None)


def _spec(name: str, uuid: str | None, model: Model, profiles: Sequence[str], in_mig_mode: bool) -> GpuSpec:
    number = re.fullmatch("gpu-([0-9]{1,3})", name)  # The agent names a GPU after its minor number.
    mig_profiles = tuple(profiles) if profiles or in_mig_mode else None
    return GpuSpec(model, mig_profiles, uuid=uuid, minor=int(number[1]) if number else None)


def _from_labels(node: NodeInfo) -> list[GpuSpec]:
    label, count = node.labels.get(f"{_GPU}.product"), _number(node, f"{_GPU}.count")
    units = node.capacity.get(_GPU, 0) + node.capacity.get(f"{_GPU}.shared", 0)
    if label and label.endswith("-MIG-INVALID"):
        raise _unknown("its partitions do not suit migStrategy single, so its labels do not describe them")
    if not (label and count):
        return _from_instance_type(node, units)
    if units > count * (replicas := _number(node, f"{_GPU}.replicas") or 1):
        # With several products in a node, the labels count only one.
        raise _unknown(f"it offers {units} of {_GPU}, and its labels account for {count * replicas}")
    product, _, profile = label.removesuffix("-SHARED").partition("-MIG-")
    memory_mib = None if profile else _number(node, f"{_GPU}.memory")
    gpu = GpuSpec(nearest_model(product_in_label(product), memory_mib, _capability((), node)))
    if profile:  # With migStrategy single, the labels count partitions and not GPUs.
        most = next((it.max_instances for it in gpu.model.mig_profiles if it.name == _profile(profile)), 1)
        return _spread(gpu, {profile: count}, -(-count // most))
    found = (_PROFILE_COUNT.fullmatch(key) for key in node.labels)
    partitions = {match[1]: _number(node, match[0]) for match in found if match}
    if not partitions and node.labels.get(f"{_GPU}.replicas") != "0":  # 0 means that all are in MIG mode.
        return [gpu] * count
    whole = min(units // replicas, count - 1) if partitions else 0
    return [gpu] * whole + _spread(gpu, partitions, count - whole)


def _from_instance_type(node: NodeInfo, units: int) -> list[GpuSpec]:
    """The clouds' own plugins write no such labels. A node that offers each GPU whole is like its type."""
    with suppress(BadInput):
        described = parse_node_spec(name := node.labels.get(_INSTANCE_TYPE, ""))
        if described.labels.get(_INSTANCE_TYPE) == name and len(described.gpus) == units:
            return list(described.gpus)
    raise _unknown(f"it has no agent's report, no ResourceSlices, and no labels {_GPU}.product and .count")


def _spread(gpu: GpuSpec, partitions: Mapping[str, int], gpus: int) -> list[GpuSpec]:
    """Deal the partitions out evenly, largest first. Labels do not say which GPU has which."""
    every = [_profile(name) for name, count in sorted(partitions.items(), reverse=True) for _ in range(count)]
    return [replace(gpu, mig_profiles=tuple(every[first::gpus])) for first in range(gpus)]


def _profile(in_label: str) -> str:
    return in_label.replace("gb.", "gb+")


def _capability(devices: Sequence[Device], node: NodeInfo) -> tuple[int, int] | None:
    by_labels = ".".join(node.labels.get(f"{_GPU}.compute.{part}", "") for part in ("major", "minor"))
    text = str(devices[0].attributes.get("cudaComputeCapability", "")) if devices else by_labels
    found = re.match(r"([0-9]{1,3})\.([0-9]{1,3})", text)
    return (int(found[1]), int(found[2])) if found else None


def _number(node: NodeInfo, label: str) -> int:
    value = node.labels.get(label, "")
    return int(value) if re.fullmatch("[0-9]{1,6}", value) else 0


def _unknown(cause: str) -> BadInput:
    return BadInput(Code.BAD_GPU_SPEC, cause, "Describe the node with --node instead")
