"""`plan` finds the fleets that an exhaustive search finds."""

from decimal import Decimal
from pathlib import Path

import pytest

from core.planning.purchase import search
from gpudra.planning import comparison
from tests.support.plan_cases import SHARES_CONFIG, cheapest, seeded_case, survives


def planned(plan, monkeypatch, case):
    monkeypatch.setattr(comparison, "FEW_PODS", 0)  # Only the best option is compared.
    monkeypatch.setattr(comparison, "approaches", lambda _: [])
    Path("shares.yaml").write_text(SHARES_CONFIG)
    report = plan(
        case.manifests(),
        *(f"--node-type {it.name}={it.model}:{it.gpus}" for it in case.machines),
        *(f"--price {it.name}={it.price}" for it in case.machines if it.price),
        {"whole": "", "mig": "--mig dynamic", "shares": "--config shares.yaml"}[case.mode],
        f"--spare-nodes {case.spares} --time-limit 1h",
    ).json
    best, measure = report["options"][0], "cost" if case.machines[0].price else "gpus"
    assert survives(case, [best["nodes"].get(it.name, 0) for it in case.machines])
    return best, Decimal(str(best[measure])), Decimal(str(report["lowerBound"][measure]))


def seeds(quick, long):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(quick, long))]


@pytest.mark.parametrize("seed", seeds(6, 300))
def test_the_best_option_is_that_of_an_exhaustive_search(plan, monkeypatch, seed):
    case = seeded_case(seed)
    best, weight, _ = planned(plan, monkeypatch, case)
    assert (weight, sum(best["nodes"].values())) == cheapest(case)
    assert best["minimal"]


@pytest.mark.parametrize("seed", seeds(2, 100))
def test_the_bound_holds_when_the_patterns_are_too_many_to_list(plan, monkeypatch, seed):
    monkeypatch.setattr(search, "_ENUMERATION_STEPS", 0)
    case = seeded_case(seed)
    best, weight, bound = planned(plan, monkeypatch, case)
    assert bound <= cheapest(case)[0] <= weight
    assert best["minimal"] == (bound == weight)
