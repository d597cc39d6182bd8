"""Builds the JSON of `gpudra plan`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from core.errors import Problem
from core.planning.purchase.model import NodeCounts
from core.planning.purchase.prices import price_unit
from core.text import first_few
from gpudra.planning.catalog import Catalog
from gpudra.planning.claims import CHANGES
from gpudra.planning.comparison import FEW_PODS, Candidate, Comparison
from gpudra.planning.planner import Option, Plan
from gpudra.planning.sharing import CONFIGS
from gpudra.planning.units import Unit, is_holder, workload_of
from gpudra.simulation.manifests import Manifests
from gpudra.views.plan_placement import placement_of
from gpudra.views.simulate import notes_on
from gpudra.views.terminal import problem_json

Report = dict[str, Any]


def report_on(comparison: Comparison, manifests: Manifests, is_saved: bool) -> Report:
    given, planner = comparison.given.plan, comparison.planner
    survey, catalog = given.survey, given.survey.setup.catalog
    offered = comparison.offered
    return {
        "kubeVersion": survey.embedded.cluster.api.server_version(),
        "nodeTypes": [_node_type(name, given) for name in catalog.types],
        "currency": catalog.currency or None,
        "spareNodes": planner.spares,
        "pods": _count_pods(survey.units),
        "options": [_option(it, option, comparison, is_saved) for it, option in comparison.options],
        "estimates": [_offer(it, it.plan.nodes) for it in offered if not it.plan.is_proved],
        "notOffered": [
            _not_offered(it, comparison) for it in comparison.candidates if it not in offered and offered
        ],
        "lowerBound": _lower_bound(comparison.least_weight, catalog),
        "timedOut": planner.deadline.was_reached,
        "unplaceable": _unplaceable(comparison.as_written.plan),
        "rejected": _rejected(comparison.as_written.plan),
        "notSimulated": [it.as_json() for it in manifests.not_simulated],
        "notes": [*notes_on(survey.embedded, survey.skipped_kinds, manifests.notes), *_notes(comparison)],
    }


def is_complete(report: Report) -> bool:
    """Return whether there is a fleet that runs all that the manifests ask for."""
    return bool(report["options"]) and not report["unplaceable"] and not report["notSimulated"]


def _node_type(name: str, plan: Plan) -> Report:
    catalog, problem = plan.survey.setup.catalog, plan.groups.unusable.get(name)
    return {
        "name": name,
        "spec": catalog.types[name].spec,
        "gpus": catalog.types[name].gpus,
        "price": _number(catalog.prices.get(name)),
        "unusable": problem and problem_json(problem),
    }


def _option(candidate: Candidate, option: Option, comparison: Comparison, is_saved: bool) -> Report:
    setup, larger = candidate.plan.survey.setup, option.larger_fleet
    needs_files = candidate.changes_claims or candidate.changes_config

    def command(nodes: NodeCounts) -> str | None:
        return setup.command(nodes) if is_saved or not needs_files else None

    return {
        **_offer(candidate, option.nodes),
        "minimal": comparison.is_minimal(candidate, option),
        "minimalForSharing": option.is_minimal,
        "minimalForType": option.is_minimal_for_type,
        "command": command(option.nodes),
        "runsAsWritten": option.proof.runs_as_written,
        "runsLargestFirst": option.runs_largest_first,
        "largerFleet": larger and {**_fleet(larger, setup.catalog), "command": command(larger)},
        "placement": placement_of(option, candidate.plan),
    }


def _offer(candidate: Candidate, nodes: NodeCounts) -> Report:
    """Describe a fleet with all that it needs."""
    catalog, approach = candidate.plan.survey.setup.catalog, candidate.approach
    configuration = [
        {
            "nodeType": it.bought_as,
            "nodes": nodes[it.name],
            "sharing": it.config,
            "config": CONFIGS[it.config],
            "migModeOn": it.spec != catalog.types[it.bought_as].spec,
        }
        for it in catalog.types.values()
        if it.config and nodes[it.name]
    ]
    return {
        **_fleet(nodes, catalog),
        "pods": _count_pods(candidate.plan.groups.placeable),
        "sharing": _sharing(candidate),
        "asGiven": approach is None,
        "configuration": configuration,
        "claimsMustChange": candidate.changes_claims,
        "claimChange": CHANGES[approach.claims_for] if approach and approach.claims_for else None,
    }


def _sharing(candidate: Candidate) -> str | None:
    """Name the approach. What the user has configured, or partitioned in a SPEC, has no name."""
    if candidate.approach:
        return candidate.approach.name
    setup = candidate.plan.survey.setup
    has_partitions = any("@mig" in it.spec for it in setup.catalog.types.values())
    return None if setup.is_configured or has_partitions else "whole"


def _not_offered(candidate: Candidate, comparison: Comparison) -> Report:
    plan = candidate.plan
    left_out = {it["name"] for it in _unplaceable(comparison.as_written.plan)}
    names = [it["name"] for it in _unplaceable(plan)]
    if comparison.saves_nothing(candidate):
        reason = "It saves nothing"
    elif names:
        reason = f"It cannot run {first_few([it for it in names if it not in left_out] or names, 3)}"
    else:
        reason = "No fleet ran the pods"
    return {"sharing": _sharing(candidate), "claimsMustChange": candidate.changes_claims, "reason": reason}


def _notes(comparison: Comparison) -> Iterator[str]:
    if comparison.needs_newer_release:
        yield "MIG on demand and shares are not planned, because they need Kubernetes 1.36"
    if comparison.is_abridged:
        yield f"With more than {FEW_PODS} pods, only the best fleet is simulated. Give --all for the others"


def _count_pods(units: Iterable[Unit]) -> int:
    return sum(not is_holder(pod) for unit in units for pod in unit.pods)


def _fleet(nodes: NodeCounts, catalog: Catalog) -> Report:
    return {
        "nodes": dict(catalog.to_buy(nodes)),
        "gpus": catalog.gpus_of(nodes),
        "cost": _number(catalog.price_of(nodes)),
    }


def _lower_bound(weight: int, catalog: Catalog) -> Report:
    if catalog.prices:
        return {"gpus": None, "cost": _number(weight * price_unit(catalog.prices))}
    return {"gpus": weight, "cost": None}


def _rejected(plan: Plan) -> list[Report]:
    return [{**_fleet(nodes, plan.survey.setup.catalog), "reason": reason} for nodes, reason in plan.rejected]


def _unplaceable(plan: Plan) -> list[Report]:
    pods, reasons = Counter[tuple[str, str, str]](), dict[tuple[str, str, str], Mapping[str, Problem]]()
    for unit in (it for it in plan.survey.units if it in plan.groups.unplaceable):
        for pod in unit.pods:
            pods[workload_of(pod)] += not is_holder(pod)
            reasons.setdefault(workload_of(pod), plan.groups.unplaceable[unit])
    return [
        {
            "kind": kind,
            "namespace": namespace,
            "name": name,
            "pods": count,
            "reasons": [
                {"nodeType": node_type, **problem_json(problem)}
                for node_type, problem in reasons[kind, namespace, name].items()
                if plan.survey.setup.catalog.types[node_type].bought_as == node_type
            ],
        }
        for (kind, namespace, name), count in pods.items()
    ]


def _number(amount: Decimal | None) -> int | float | None:
    """Return a number that JSON writes with the amount's own digits."""
    if amount is None:
        return None
    return int(amount) if amount == int(amount) else float(amount)
