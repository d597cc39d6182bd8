"""Follows which pods have which devices of the device-plugin API, as the kubelet lists them."""

from collections.abc import Sequence
from contextlib import suppress

from core.agent.card_setup import CardSetup
from core.ports.kubelet import Assignments
from core.problems import Unreachable
from core.report import Door
from core.triggers import Trigger, Triggers
from core.units import Assignment


class UnitHolders:
    """One thread refreshes it. Others read `assignments`, which is replaced whole."""

    def __init__(self, kubelet: Assignments, setup: CardSetup, triggers: Triggers) -> None:
        self._kubelet = kubelet
        self._setup = setup
        self._triggers = triggers
        self._has_answered = False
        self.assignments: Sequence[Assignment] = ()

    def refresh(self) -> None:
        """Ask the kubelet, unless it is known that no pod can have a unit."""
        offers = plan.offers.values() if (plan := self._setup.plan) else ()
        if not self._has_answered or self.assignments or any(it.door is Door.DEVICE_PLUGIN for it in offers):
            with suppress(Unreachable):
                before, self.assignments = self.assignments, tuple(self._kubelet.assignments())
                self._has_answered = True
                if self.assignments != before:
                    self._triggers.fire(Trigger.HOLDERS)
