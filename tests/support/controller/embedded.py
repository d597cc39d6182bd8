"""This fixture runs the controller on an in-memory API server."""

import pytest

from adapters.cel.selectors import CelSelectors
from adapters.k8s.api import DEVICE_CLASS
from adapters.k8s.codecs.claim_specs import built_in_classes
from adapters.k8s.controller.inputs import KINDS
from adapters.k8s.memory.api_server import MemoryApi
from core.scheduling.allocator.allocator import Allocator
from gpudra.controller.rounds import Controller, EmbeddedController
from gpudra.runtime import VirtualClock

from .fleets import Stage


class CountingAllocator(Allocator):
    calls = 0

    def allocate(self, *args, **options):
        self.calls += 1
        return super().allocate(*args, **options)


class Bench(Stage):
    """The controller alone with a store, so that whatever happens is its own doing."""

    def __init__(self):
        super().__init__(MemoryApi())
        self.allocator = CountingAllocator(CelSelectors())
        self.settle = EmbeddedController(self.api, self.allocator).take_turn
        for body in built_in_classes():
            self.api.create(DEVICE_CLASS, body)

    def fresh_controller(self):
        """Return one that has listed everything, and hears nothing more unless the test tells it."""
        controller = Controller(self.api, self.allocator, clock=VirtualClock())
        for kind in KINDS:
            for body in self.api.find(kind):
                controller.inputs.see(kind, body)
        return controller

    def places(self, *names):
        self.settle()
        return [self.place(name) for name in names]


@pytest.fixture
def bench():
    return Bench()
