"""One call to the resource manager, and the tables of the functions that answer it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from adapters.fake_gpu.faults import Call, Failure
from adapters.fake_gpu.models import Model
from adapters.fake_gpu.state import MigInstance, SimulatedGpu

from .headers import nv
from .kernel import Kernel, Resource
from .process import Process

_STATUS_OF_FAILURE = {
    Failure.ERROR: "NV_ERR_GENERIC",
    Failure.NOT_SUPPORTED: "NV_ERR_NOT_SUPPORTED",
    Failure.NO_PERMISSION: "NV_ERR_INSUFFICIENT_PERMISSIONS",
    Failure.IN_USE: "NV_ERR_STATE_IN_USE",
}


class Refused(Exception):
    """The ioctl succeeds, and carries this status back."""

    def __init__(self, status: int) -> None:
        self.status = status


def require(condition: object, status: int) -> None:
    if not condition:
        raise Refused(status)


@dataclass(frozen=True)
class Request:
    kernel: Kernel
    caller: Process
    resource: Resource

    @property
    def gpu(self) -> str:
        return self.resource.gpu

    @property
    def simulated(self) -> SimulatedGpu:
        return self.kernel.machine.state().named(self.gpu)

    @property
    def model(self) -> Model:
        return self.simulated.hardware.model

    def meet_fault(self, call: Call) -> None:
        if failure := self.kernel.meet_fault(self.gpu, call):
            raise Refused(getattr(nv, _STATUS_OF_FAILURE[failure]))

    def change(self, step: Callable[[SimulatedGpu], SimulatedGpu]) -> SimulatedGpu:
        return self.kernel.machine.change(self.gpu, step)

    def subscription(self, kind: int) -> Resource | None:
        """Return the subscription of this class that was made through the same device object."""
        device = self.resource.lineage()[-2]
        return next((it for it in self._all_of(kind) if device in it.lineage()), None)

    @property
    def instance(self) -> MigInstance | None:
        """The GPU instance to which the call is confined."""
        subscription = self.subscription(nv.AMPERE_SMC_PARTITION_REF)
        return subscription and self.simulated.instance(subscription.instance_id)

    def is_subscribed_to(self, instance_id: int, compute_id: int | None = None) -> bool:
        """Whether any process holds this partition. It then cannot be destroyed."""
        wanted = (self.gpu, instance_id, compute_id)
        return any((it.gpu, it.instance_id, it.compute_id) == wanted for it in self.kernel.live_resources())

    def holds(self, session: int) -> bool:
        return any(it.client is self.resource.client for it in self._all_of(session))

    @property
    def may_configure_mig(self) -> bool:
        return self.holds(nv.AMPERE_SMC_CONFIG_SESSION) or self.caller.is_administrator

    def require_mig_config(self) -> None:
        require(self.may_configure_mig, nv.NV_ERR_INSUFFICIENT_PERMISSIONS)

    def _all_of(self, kind: int) -> list[Resource]:
        return [resource for resource in self.kernel.live_resources() if resource.kind == kind]


Answer = Callable[[Request, Any], None]


@dataclass(frozen=True)
class Control:
    command: str | int
    layout: str | type
    answer: Answer
    fault: Call
    privileged: bool

    @cached_property
    def number(self) -> int:
        return getattr(nv, self.command) if isinstance(self.command, str) else self.command

    @cached_property
    def structure(self) -> type:
        if not isinstance(self.layout, str):
            return self.layout
        usual = self.layout or f"{self.command}_PARAMS"
        return getattr(nv, usual, None) or getattr(nv, usual.replace("_CMD_", "_"))


CONTROLS: list[Control] = []


def control(
    command: str | int, layout: str | type = "", *, fault: Call = Call.ALL, privileged: bool = False
) -> Callable[[Answer], Answer]:
    """Make a function the answer to a control. It fills in the parameters that it is given.

    `command` and `layout` are names in the headers, and most layouts are named after their command.
    `fault` is the simulated call whose faults it meets. Only an administrator may make a `privileged` one.
    """

    def register(answer: Answer) -> Answer:
        CONTROLS.append(Control(command, layout, answer, fault, privileged))
        return answer

    return register


def fill(array: Any, values: Any, rest: int | None = None) -> int:
    """Put the values at the start of an array, and `rest` after them. Return how many there were."""
    values = list(values)
    array[: len(values)] = values
    if rest is not None:
        array[len(values) :] = [rest] * (len(array) - len(values))
    return len(values)
