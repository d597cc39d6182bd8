"""Declares the evaluator of the CEL selectors by which DeviceClasses and claims choose devices."""

from typing import Protocol

from core.model.resource_slice import Device


class Selectors(Protocol):
    """Checks and evaluates selectors.

    It is safe to call from any thread. An answer depends on the arguments alone, so it may be cached.
    """

    def check(self, expression: str) -> None:
        """Raise BadInput (BadSelector), with the position, if the API server would not store it."""

    def cost(self, expression: str) -> int:
        """Return the most that one call of `matches` should take, in microseconds of an ordinary core.

        It is an estimate, and the same on every machine. Raises BadInput if `check` would, or with the code
        SelectorTooCostly if the expression is valid but would take too long to be run at all.
        """

    def matches(self, expression: str, driver: str, device: Device) -> bool:
        """Return whether the expression selects the device.

        Raises BadInput if `cost` would, or (BadSelector) if the expression fails on this device. The
        problem's cause is the error alone: the caller knows the expression and whose it is.
        """
