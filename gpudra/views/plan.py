"""Builds the JSON of `gpudra plan`."""

from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from core.errors import Problem
from core.planning.purchase.model import NodeCounts
from core.planning.purchase.prices import price_unit
from gpudra.planning.catalog import Catalog
from gpudra.planning.planner import Option, Plan, Planner
from gpudra.planning.run import Plans
from gpudra.planning.sharing import GUIDES, SharingMode
from gpudra.planning.units import is_holder, workload_of
from gpudra.simulation.manifests import Manifests
from gpudra.views.plan_placement import placement_of
from gpudra.views.simulate import notes_on
from gpudra.views.terminal import problem_json

Report = dict[str, Any]


def report_on(plans: Plans, planner: Planner, manifests: Manifests) -> Report:
    plan, survey = plans.main, plans.main.survey
    catalog = survey.setup.catalog
    return {
        "kubeVersion": survey.embedded.cluster.api.server_version(),
        "nodeTypes": [_node_type(name, plan) for name in catalog.types],
        "currency": catalog.currency or None,
        "spareNodes": planner.spares,
        "pods": sum(not is_holder(pod) for unit in survey.units for pod in unit.pods),
        "options": [_option(it, plan) for it in plan.options],
        "lowerBound": _lower_bound(plan),
        "timedOut": planner.deadline.was_reached,
        "sharing": [_mode(mode, it) for mode, it in plans.by_mode.items()],
        "unplaceable": _unplaceable(plan),
        "rejected": _rejected(plan),
        "notSimulated": [it.as_json() for it in manifests.not_simulated],
        "notes": [*notes_on(survey.embedded, survey.skipped_kinds, manifests.notes), *plans.notes],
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


def _option(option: Option, plan: Plan) -> Report:
    setup, larger = plan.survey.setup, option.larger_fleet
    return {
        **_fleet(option.nodes, setup.catalog),
        "minimal": option.is_minimal,
        "minimalForType": option.is_minimal_for_type,
        "command": setup.command(option.nodes),
        "runsAsWritten": option.runs_as_written,
        "runsLargestFirst": option.runs_largest_first,
        "largerFleet": larger and {**_fleet(larger, setup.catalog), "command": setup.command(larger)},
        "placement": placement_of(option, plan),
    }


def _mode(mode: SharingMode, plan: Plan) -> Report:
    best = plan.options[0] if plan.options else None
    catalog = plan.survey.setup.catalog
    return {
        "mode": mode,
        "configuration": GUIDES[mode].configuration,
        "claims": GUIDES[mode].claims,
        **(_fleet(best.nodes, catalog) if best else {"nodes": None, "gpus": None, "cost": None}),
        "minimal": bool(best and best.is_minimal),
        "runsAsWritten": bool(best and best.runs_as_written),
        "unplaceable": _unplaceable(plan),
        "rejected": _rejected(plan),
        "placement": placement_of(best, plan) if best else [],
    }


def _fleet(nodes: NodeCounts, catalog: Catalog) -> Report:
    return {
        "nodes": {name: nodes[name] for name in catalog.types if nodes[name]},
        "gpus": catalog.gpus_of(nodes),
        "cost": _number(catalog.price_of(nodes)),
    }


def _lower_bound(plan: Plan) -> Report:
    prices = plan.survey.setup.catalog.prices
    if prices:
        return {"gpus": None, "cost": _number(plan.least_weight * price_unit(prices))}
    return {"gpus": plan.least_weight, "cost": None}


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
            ],
        }
        for (kind, namespace, name), count in pods.items()
    ]


def _number(amount: Decimal | None) -> int | float | None:
    """Return a number that JSON writes with the amount's own digits."""
    if amount is None:
        return None
    return int(amount) if amount == int(amount) else float(amount)
