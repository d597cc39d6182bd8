"""Describes what a ResourceClaim asks for, before it is allocated."""

from dataclasses import dataclass
from fractions import Fraction

from core.errors import Problem
from core.model.claim import AllocatedDevice
from core.model.resource_slice import Toleration

MAX_DEVICES = 32
"""The API server stores no more results than this for one claim."""
VFIO_CLASS = "vfio.gpu.nvidia.com"
"""It selects nothing, and exists because NVIDIA's DRA driver has a class of this name."""

IMEX_CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
"""NVIDIA's driver for ComputeDomains installs this class."""

LIMITS_CLAIM = "made for its limits"
"""This follows "claim" in messages about the claim for a pod's limits, which gets its real name later."""


@dataclass(frozen=True)
class DeviceClass:
    name: str
    selectors: tuple[str, ...] = ()
    extended_resource: str | None = None
    """A pod's limits can ask for the class's devices under this name, such as nvidia.com/gpu."""
    created: str = ""
    """This is the creation timestamp, as text that sorts by time."""
    unsupported: tuple[str, ...] = ()
    """gpudra does not support these fields of the class. With any, a claim that names it is refused."""


@dataclass(frozen=True)
class SubRequest:
    """A subrequest is one way to satisfy a request."""

    name: str
    """The name is `request`, or `request/subrequest`."""
    device_class: str
    selectors: tuple[str, ...] = ()
    count: int | None = 1
    """None means every matching device on the node."""
    admin_access: bool = False
    capacity: tuple[tuple[str, Fraction], ...] = ()
    """Each device must give this much of each capacity, by name."""
    tolerations: tuple[Toleration, ...] = ()


@dataclass(frozen=True)
class DeviceRequest:
    name: str
    alternatives: tuple[SubRequest, ...]
    """There is one for `exactly`, and there are several, best first, for `firstAvailable`."""


@dataclass(frozen=True)
class DeviceConstraint:
    """A constraint is a claim's `matchAttribute` or, if `distinct`, its `distinctAttribute`.

    The devices must all have the attribute, with a value in common or, if `distinct`, with none in any two.
    """

    attribute: str
    """The name is fully qualified: `domain/name`."""
    requests: tuple[str, ...] = ()
    """It applies to these requests and their subrequests, or to all if there are none."""
    distinct: bool = False

    def covers(self, subrequest: SubRequest) -> bool:
        return (
            not self.requests
            or subrequest.name in self.requests
            or subrequest.name.partition("/")[0] in self.requests
        )


@dataclass(frozen=True)
class ClaimSpec:
    claim: str
    """This is `namespace/name`, for messages."""
    requests: tuple[DeviceRequest, ...]
    constraints: tuple[DeviceConstraint, ...] = ()
    unsupported: tuple[str, ...] = ()
    """gpudra does not support these fields. With any, the claim is refused and the rest may be partial."""
    fault: Problem | None = None
    """This is why the claim cannot be read. With one, the claim is refused and the rest may be partial."""


@dataclass(frozen=True)
class DeviceWithBindingConditions(AllocatedDevice):
    """The scheduler binds no pod to such a device until the device's driver reports its conditions."""

    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
