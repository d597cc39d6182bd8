"""The language in which classes and claims choose devices."""

from typing import Protocol

from core.devices import Device


class Selectors(Protocol):
    """Safe to call from any thread. An answer depends on the arguments alone, so it may be remembered."""

    def check(self, expression: str) -> None:
        """Raises BadInput (BadSelector), with the position, if the API server would not store it."""

    def matches(self, expression: str, driver: str, device: Device) -> bool:
        """Raises BadInput (BadSelector) if `check` would, or if it fails on this device.

        The problem's cause is the error alone: the caller knows the expression and whose it is.
        """
