"""Checks and evaluates device selectors."""

from core.devices import Device


class CelSelectors:
    def check(self, expression: str) -> None:
        raise NotImplementedError

    def matches(self, expression: str, driver: str, device: Device) -> bool:
        raise NotImplementedError
