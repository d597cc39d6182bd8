"""Remembered answers are those that CEL would give."""

from fractions import Fraction
from itertools import product

import pytest

from adapters.cel.selectors import CelSelectors
from core.errors import BadInput
from core.model.resource_slice import Device, Version
from core.scheduling.allocator.selector_cache import MemoizedSelectors

CEL = CelSelectors()
VALUES = [{}, {"a": 1}, {"a": True}, {"d.io/a": 2}, {"e.io/a": 1}, {"a": "1.0.0"}, {"a": Version("1.0.0")}]
DEVICES = [
    Device("x", values | more, {"m": Fraction(size)})
    for values, more, size in product(VALUES, ({}, {"b": 1}), (1, 2))
]


def answers(selectors, expression):
    for driver, device in product(("d.io", "e.io"), DEVICES):
        try:
            yield selectors.matches(expression, driver, device)
        except BadInput:
            yield None


@pytest.mark.parametrize(
    "expression",
    [
        "device.attributes['d.io'].a == 1",
        'device.driver == "d.io" && has(device.attributes["d.io"].a)',
        "device.attributes['d.io'].a.startsWith('1')",
        "device.capacity['d.io'].m.isGreaterThan(quantity('1'))",
        "device.attributes['d.io'].size() == 1",
        "device.attributes['d.io'].size // why not\n() == 1",
        "'b' in device.attributes['d.io']",
        "cel.bind(g, device.attributes['d.io'], g.?b.hasValue())",
        "device.attributes['d.io'].exists(name, name == 'b')",
    ],
)
def test_the_answers_are_the_same(expression):
    expected = list(answers(CEL, expression))
    assert list(answers(MemoizedSelectors(CEL), expression)) == expected
    assert len(set(expected)) > 1


def test_devices_that_differ_in_nothing_it_reads_cost_one_question():
    class Counting:
        asked = 0

        def matches(self, *_):
            self.asked += 1
            return False

    alike = MemoizedSelectors(counting := Counting())
    for number in range(9):
        alike.matches("device.attributes['d.io'].a == 1", "d.io", Device("x", {"a": 2, "uuid": number}))

    assert counting.asked == 1
