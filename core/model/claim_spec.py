"""What a claim asks for, before it is allocated."""

from dataclasses import dataclass
from fractions import Fraction

from core.errors import Problem
from core.model.claim import AllocatedDevice
from core.model.resource_slice import Toleration

MOST_DEVICES = 32
"""The API server stores no more results than this for one claim."""
LIMITS_CLAIM = "made for its limits"
"""The name of the claim for a pod's limits, which reads on from "claim". The real one is named only later."""


@dataclass(frozen=True)
class DeviceClass:
    name: str
    selectors: tuple[str, ...] = ()
    extended_resource: str | None = None
    """The name under which a pod's limits can ask for its devices, such as nvidia.com/gpu."""
    created: str = ""
    """It sorts by time."""
    unsupported: tuple[str, ...] = ()
    """Its fields that gpudra cannot follow. With any, a claim that names it is refused."""


@dataclass(frozen=True)
class SubRequest:
    """One way to satisfy a request."""

    name: str
    """`request`, or `request/subrequest`."""
    device_class: str
    selectors: tuple[str, ...] = ()
    count: int | None = 1
    """None means every matching device on the node."""
    admin_access: bool = False
    capacity: tuple[tuple[str, Fraction], ...] = ()
    """How much each device must give of a capacity, by name."""
    tolerations: tuple[Toleration, ...] = ()


@dataclass(frozen=True)
class DeviceRequest:
    name: str
    alternatives: tuple[SubRequest, ...]
    """One for `exactly`; several, best first, for `firstAvailable`."""


@dataclass(frozen=True)
class DeviceConstraint:
    """The devices must all have the attribute, with a value in common or, if `distinct`, none in any two."""

    attribute: str
    """Fully qualified: `domain/name`."""
    requests: tuple[str, ...] = ()
    """Empty means all. The name of a request covers its subrequests."""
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
    """`namespace/name`, for messages."""
    requests: tuple[DeviceRequest, ...]
    constraints: tuple[DeviceConstraint, ...] = ()
    unsupported: tuple[str, ...] = ()
    """The claim's fields that gpudra cannot follow. With any it is refused, and the rest may be partial."""
    fault: Problem | None = None
    """Why the claim cannot be read. With one it is refused, and the rest may be partial."""


@dataclass(frozen=True)
class ConditionalDevice(AllocatedDevice):
    """A result that the scheduler binds no pod to until the device's driver reports these conditions."""

    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
