"""A selector that would take too long is valid, and is never run."""

import pytest

from adapters.cel.selectors import CelSelectors
from core.errors import BadInput, Code
from core.model.resource_slice import Device
from tests.support.controller.fleets import COSTLY, ITEMS

SELECTORS = CelSelectors()
GPU = Device("gpu-0", {"uuid": "GPU-7"})
UUID = "device.attributes['d.io'].uuid"


def in_loops(body):
    return f"{ITEMS}.all(a, {ITEMS}.all(b, {body}))"


@pytest.mark.parametrize(
    "expression",
    [
        pytest.param(COSTLY, id="calls to Python"),
        pytest.param(in_loops(" && ".join(["a + b + a * b >= 0"] * 200)), id="arithmetic"),
        pytest.param(in_loops(f"!{UUID}.matches('(a|b|c{{1,30}}){{1,30}}x')"), id="patterns in loops"),
        pytest.param(in_loops(f"{UUID}.find('x{{500}}') == ''"), id="patterns of recipes"),
        pytest.param(" || ".join([rf"{UUID}.matches(r'\pL{{400}}')"] * 150), id="large patterns"),
        pytest.param(rf"{UUID}.matches(r'\pL' + '{{400}}')", id="a computed pattern"),
        pytest.param(f"cel.bind(l, {list(range(1500))}, {in_loops('l.sum() > 0')})", id="long lists"),
    ],
)
def test_a_costly_selector_passes_the_check_and_is_not_run(expression):
    SELECTORS.check(expression)
    with pytest.raises(BadInput) as caught:
        SELECTORS.matches(expression, "d.io", GPU)
    assert caught.value.problem.code is Code.SELECTOR_TOO_COSTLY


@pytest.mark.parametrize(
    "expression",
    [
        f"{UUID} in {[f'GPU-{n}' for n in range(600)]}",
        " || ".join(f"{UUID} == 'GPU-{n}'" for n in range(100)),
        f"{UUID}.matches('^GPU-([0-9a-f]{{8}}(-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}|7)$')",
        "quantity('80Gi').compareTo(quantity('40Gi')) > 0 && semver('9.0.0').isGreaterThan(semver('8.0.0'))",
    ],
    ids=lambda text: text[-30:],
)
def test_what_people_write_counts_against_no_budget(expression):
    assert SELECTORS.cost(expression) <= 500
    assert SELECTORS.matches(expression, "d.io", GPU)


def test_a_small_computed_pattern_is_used():
    assert SELECTORS.matches(f"'GPU-7'.matches('^' + {UUID}) && 'aGPU-7'.find({UUID}) != ''", "d.io", GPU)
