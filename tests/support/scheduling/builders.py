"""Short ways to write nodes and claims, and a selector language small enough to need no library."""

from collections.abc import Mapping, Sequence

from core.errors import BadInput, Code
from core.model.claim import AllocatedDevice
from core.model.claim_spec import ClaimSpec, DeviceClass, DeviceConstraint, DeviceRequest, SubRequest
from core.model.resource_slice import Attribute, Device, Pool
from core.scheduling.allocator.allocator import Allocation, Allocator, Unsatisfiable
from core.scheduling.allocator.counters import AllocatedState

DRIVER = "gpu.example.com"
CLASSES = {"gpu": DeviceClass("gpu"), "t4": DeviceClass("t4", ("model=t4",))}


class EqualsSelectors:
    """Understands `name=value` and `name=value|value`. As in CEL, a missing attribute is an error."""

    def __init__(self) -> None:
        self.calls = 0

    def check(self, expression: str) -> None:
        pass

    def cost(self, expression: str) -> int:
        return 1

    def matches(self, expression: str, driver: str, device: Device) -> bool:
        self.calls += 1
        name, _, values = expression.partition("=")
        if name not in device.attributes:
            raise BadInput(Code.BAD_SELECTOR, f"No such key: {name}", "Test for it first")
        return str(device.attributes[name]) in values.split("|")


def pool(*gpus: Mapping[str, Attribute], name: str = "node", driver: str = DRIVER) -> Pool:
    return Pool(driver, name, tuple(Device(f"gpu-{index}", gpu) for index, gpu in enumerate(gpus)))


def gpus(**columns: Sequence[Attribute]) -> Pool:
    return pool(*(dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)))


def plain(count: int) -> Pool:
    return gpus(index=range(count))


def ask(
    name: str, *selectors: str, count: int | None = 1, of: str = "gpu", admin: bool = False
) -> DeviceRequest:
    return DeviceRequest(name, (SubRequest(name, of, selectors, count, admin),))


def first_of(name: str, *choices: DeviceRequest) -> DeviceRequest:
    asks = (choice.alternatives[0] for choice in choices)
    return DeviceRequest(
        name, tuple(SubRequest(f"{name}/{a.name}", a.device_class, a.selectors, a.count) for a in asks)
    )


def same(attribute: str, *requests: str) -> DeviceConstraint:
    return DeviceConstraint(f"{DRIVER}/{attribute}", requests)


def different(attribute: str, *requests: str) -> DeviceConstraint:
    return DeviceConstraint(f"{DRIVER}/{attribute}", requests, distinct=True)


def claim(*parts: DeviceRequest | DeviceConstraint, name: str = "ml/job") -> ClaimSpec:
    requests = tuple(part for part in parts if isinstance(part, DeviceRequest))
    return ClaimSpec(name, requests, tuple(part for part in parts if isinstance(part, DeviceConstraint)))


def allocate(
    node: Pool, *claim_specs: ClaimSpec, held: Sequence[int] = (), steps: int = 20_000
) -> Allocation | Unsatisfiable:
    usage = AllocatedState()
    for index in held:
        usage.add(f"other/holder-{index}", [AllocatedDevice("a", node.driver, node.name, f"gpu-{index}")])
    return Allocator(EqualsSelectors(), steps).allocate(claim_specs, CLASSES, [node], usage)


def picked(outcome: Allocation | Unsatisfiable) -> list[tuple[str, int]]:
    """Each device as its request and its index."""
    assert isinstance(outcome, Allocation), outcome.problem
    return [(d.request, int(d.device.removeprefix("gpu-"))) for devices in outcome.devices for d in devices]


def unsatisfiable(outcome: Allocation | Unsatisfiable) -> Unsatisfiable:
    assert isinstance(outcome, Unsatisfiable), outcome
    return outcome
