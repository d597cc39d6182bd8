"""A node's config, once it has been read: NVIDIA's device-plugin file, and our `gpus` rules."""

from dataclasses import dataclass, field
from enum import StrEnum

from core.errors import Problem
from core.model.container_edits import ExtraDevices


class ServingApi(StrEnum):
    """The API through which a GPU is offered."""

    DRA = "dra"
    DEVICE_PLUGIN = "device-plugin"
    NONE = "none"


GPU_RESOURCE = "nvidia.com/gpu"


class ListStrategy(StrEnum):
    """How a container's GPUs are made known to the runtime."""

    ENVVAR = "envvar"
    VOLUME_MOUNTS = "volume-mounts"
    CDI_ANNOTATIONS = "cdi-annotations"
    CDI_CRI = "cdi-cri"


class IdStrategy(StrEnum):
    UUID = "uuid"
    INDEX = "index"


class ReplicaPolicy(StrEnum):
    DISTRIBUTED = "distributed"
    PACKED = "packed"


class MigLayout(StrEnum):
    STATIC = "static"
    DYNAMIC = "dynamic"


class MigStrategy(StrEnum):
    """How the device-plugin API names partitions."""

    NONE = "none"
    SINGLE = "single"
    MIXED = "mixed"


class Sharing(StrEnum):
    """A sharing mode is how the node's config lets several holders have one device.

    To add a sharing mode, follow these: `replicate` and `divide` choose it for a device, `Offer.mps` gives
    its daemon, `replica_devices` and `shareable_device` publish it, `SHARED_CLASSES` has its DeviceClass,
    and `plan_claim` prepares it. How one claim's own processes share is `DeviceConfig.sharing`.
    """

    TIME_SLICING = "time-slicing"
    MPS = "mps"
    MEMORY = "memory"


@dataclass(frozen=True)
class PluginOptions:
    list_strategies: tuple[ListStrategy, ...] = ()
    """None at all leaves the choice to the agent."""
    id_strategy: IdStrategy = IdStrategy.UUID
    pass_device_specs: bool = False
    replica_policy: ReplicaPolicy = ReplicaPolicy.DISTRIBUTED
    cdi_annotation_prefix: str = "cdi.k8s.io/"
    fail_on_init_error: bool = True
    """If false, a node whose GPU driver does not work is Ready all the same."""
    mig_strategy: MigStrategy = MigStrategy.NONE
    extras: ExtraDevices = field(default_factory=ExtraDevices)
    """These apply to the containers of both APIs."""


@dataclass(frozen=True)
class ResourcePattern:
    pattern: str
    """Matches a whole product or profile name; `*` is the only wildcard."""
    resource: str


@dataclass(frozen=True)
class Replication:
    resource: str
    replicas: int
    devices: int | tuple[str, ...] | None = None
    """The first so many GPUs of the resource, those with these indexes or UUIDs, or None for all."""
    rename: str | None = None
    """With `renameByDefault` already applied."""
    sharing: Sharing = Sharing.TIME_SLICING
    one_each: bool = False
    """A container may not ask for several replicas."""


@dataclass(frozen=True)
class GpuRule:
    """It matches a GPU that meets all of the conditions that it has."""

    index: int | None = None
    uuid: str | None = None
    product: str | None = None
    api: ServingApi | None = None
    mig: MigLayout | None = None
    by_memory: bool = False


@dataclass(frozen=True)
class Config:
    """Resource names are in full, with `nvidia.com/`."""

    name: str | None = None
    """None for the built-in defaults."""
    has_plugin_keys: bool = False
    """The file has `flags`, `sharing` or `resources`, so it was written for the device plugin."""
    options: PluginOptions = PluginOptions()
    patterns: tuple[ResourcePattern, ...] = ()
    mig_patterns: tuple[ResourcePattern, ...] = ()
    replications: tuple[Replication, ...] = ()
    rules: tuple[GpuRule, ...] = ()
    warnings: tuple[Problem, ...] = ()
    """One for everything in the file, flags or variables that has no effect."""
    text: str | None = field(default=None, compare=False, repr=False)
    """The file as it was given. None for the built-in defaults."""


@dataclass(frozen=True)
class StoredConfig:
    """The last good config as text, which any release reads by its own rules and under its own flags."""

    name: str | None
    text: str | None
    dra_served: bool
    """Whether the cluster had DRA, for a start without the API server."""
