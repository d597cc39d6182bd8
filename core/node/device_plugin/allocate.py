"""Answers the kubelet's Allocate and GetPreferredAllocation calls from devices that are already prepared.

What a container is given depends on NVIDIA's device list and device ID strategies.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from core.errors import Code, Refusal
from core.model.config import IdStrategy, ListStrategy, PluginOptions, ReplicaPolicy
from core.model.container_edits import ContainerEdits, Mount
from core.model.device_plugin import ContainerAllocation, gpu_of
from core.node.allocatable.offers import DeviceOffer
from core.node.device_plugin.preferred_allocation import preferred_allocation

RUNTIME_STRATEGIES = frozenset({ListStrategy.ENVVAR, ListStrategy.VOLUME_MOUNTS})
"""These strategies only name the GPUs, for NVIDIA's container runtime to act on."""
CDI_STRATEGIES = frozenset(ListStrategy) - RUNTIME_STRATEGIES

_VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
_DEVICE_LIST_DIRECTORY = "/var/run/nvidia-container-devices"


@dataclass(frozen=True)
class PreparedPluginDevice:
    """Holds all that Allocate needs for one device, made ready before the kubelet asks."""

    offer: DeviceOffer
    options: PluginOptions
    """It was prepared with these. They apply until it is prepared again, even if the config has changed."""
    cdi_id: str = ""
    direct: ContainerEdits = field(default_factory=ContainerEdits)
    """The kubelet makes these edits itself, without CDI."""
    imex_channels: tuple[int, ...] = ()
    """These are the configured channels that exist."""
    index_matches_nvml: bool = True
    """If it is false, NVIDIA's runtime would take the index for another GPU."""


@dataclass(frozen=True)
class AllocateTable:
    """Lists the devices that Allocate may give out. It is replaced whole, so a call needs no lock."""

    options: PluginOptions = field(default_factory=PluginOptions)
    gpus: Mapping[str, PreparedPluginDevice] = field(default_factory=dict)
    """The key is the device's UUID. Each device has a reservation."""


class DevicePluginService:
    """Answers the kubelet from the current `AllocateTable`, without calling a GPU or writing a file."""

    def __init__(self) -> None:
        self.allocate_table = AllocateTable()

    def prefer(
        self, resource: str, available: Sequence[str], required: Sequence[str], size: int
    ) -> Sequence[str]:
        table = self.allocate_table
        offers = {uuid: gpu.offer for uuid, gpu in table.gpus.items()}
        # A container can reach only one MPS daemon, so its replicas should all be of one device.
        one_daemon = size > 1 and any(offer.mps for offer in offers.values() if offer.resource == resource)
        policy = ReplicaPolicy.PACKED if one_daemon else table.options.replica_policy
        return preferred_allocation(available, required, size, offers, policy)

    def allocate(self, resource: str, device_ids: Sequence[str]) -> ContainerAllocation:
        table = self.allocate_table
        gpus = {gpu_of(device_id): _prepared_device(table, resource, device_id) for device_id in device_ids}
        if len(device_ids) > 1:
            _require_combinable([gpu.offer for gpu in gpus.values()], len(device_ids))
        prepared_devices = list(gpus.values())
        options = prepared_devices[0].options if prepared_devices else table.options
        return _container_allocation(prepared_devices, options)


def _require_combinable(offers: Sequence[DeviceOffer], count: int) -> None:
    asked = f"The container asks for {count} of the shared {offers[0].resource}"
    if any(offer.one_replica_per_container for offer in offers):
        raise Refusal(
            Code.TOO_MANY_REPLICAS,
            f"{asked}; the most is 1",
            "Ask for 1: more replicas would not give it more of the GPU",
        )
    if len(offers) > 1 and any(offer.mps for offer in offers):
        raise Refusal(Code.TOO_MANY_REPLICAS, f"{asked}, and MPS can give it only one device", "Ask for 1")


def _prepared_device(table: AllocateTable, resource: str, device_id: str) -> PreparedPluginDevice:
    gpu = table.gpus.get(gpu_of(device_id))
    is_replica = device_id != gpu_of(device_id)
    if gpu is None or gpu.offer.resource != resource or gpu.offer.shared != is_replica:
        raise Refusal(
            Code.GPU_NOT_OFFERED,
            f"{device_id} is no longer offered as {resource}",
            "Create the pod again; `gpudra status` shows what the node offers now",
        )
    return gpu


def _container_allocation(
    gpus: Sequence[PreparedPluginDevice], options: PluginOptions
) -> ContainerAllocation:
    """Return what one container is given for these devices, under each of the list strategies."""
    strategies = options.list_strategies
    by_index = options.id_strategy is IdStrategy.INDEX and all(gpu.index_matches_nvml for gpu in gpus)
    channels = list(dict.fromkeys(str(channel) for gpu in gpus for channel in gpu.imex_channels))
    names = [gpu.offer.device.index if by_index else str(gpu.offer.device.uuid) for gpu in gpus]
    cdi_ids = tuple(gpu.cdi_id for gpu in gpus)
    mounts = [mount for gpu in gpus for mount in gpu.direct.mounts]
    env = dict(entry.partition("=")[::2] for gpu in gpus for entry in gpu.direct.env)
    env[_VISIBLE_DEVICES] = "void"
    annotations = {}
    if ListStrategy.ENVVAR in strategies:
        env[_VISIBLE_DEVICES] = ",".join(names)
        if channels:
            env["NVIDIA_IMEX_CHANNELS"] = ",".join(channels)
    if ListStrategy.VOLUME_MOUNTS in strategies:
        env[_VISIBLE_DEVICES] = _DEVICE_LIST_DIRECTORY
        entries = *names, *(f"imex/{channel}" for channel in channels)
        mounts += [Mount(f"{_DEVICE_LIST_DIRECTORY}/{entry}", "/dev/null") for entry in entries]
    if ListStrategy.CDI_ANNOTATIONS in strategies:
        # The key must differ between two resources of one container.
        unique = hashlib.sha256(repr(cdi_ids).encode()).hexdigest()[:16]
        annotations[f"{options.cdi_annotation_prefix}gpudra_{unique}"] = ",".join(cdi_ids)
    return ContainerAllocation(
        env=env,
        mounts=tuple(dict.fromkeys(mounts)),
        device_nodes=tuple(dict.fromkeys(node for gpu in gpus for node in gpu.direct.device_nodes)),
        annotations=annotations,
        cdi_ids=cdi_ids if ListStrategy.CDI_CRI in strategies else (),
    )
