"""The doctor's checks of a cluster, in the order in which they are shown. Scripts rely on their names."""

from collections.abc import Callable
from functools import partial

from core.fleet.checks import agents, cluster, gpus, operator, reported, scheduler, serving, software, taints
from core.fleet.findings import Verdict, skipped
from core.fleet.snapshot import Fleet, Server, Source
from core.ports.selectors import Selectors

SOURCES = frozenset(Source) - {Source.CLAIMS}

# To these checks, a list that could not be read would look like a fault or hide one.
_NEEDS = {
    "classes": (Source.CLASSES,),
    "install": (Source.DAEMON_SETS, Source.PODS),
    "agents": (Source.PODS,),
    "registration": (Source.SLICES,),
    "scheduler": (Source.SLICES,),
    "taints": (Source.TAINT_RULES,),
}


def examine(fleet: Fleet, server: Server, selectors: Selectors) -> dict[str, Verdict]:
    checks: dict[str, Callable[[Fleet], Verdict]] = {
        "api": partial(cluster.check_api, server=server),
        "features": partial(cluster.check_features, server=server),
        "scheduler": partial(scheduler.check_scheduler, server=server),
        "classes": partial(cluster.check_classes, selectors=selectors),
        "install": agents.check_installation,
        "agents": agents.check_agents,
        "versions": agents.check_versions,
        "registration": agents.check_registration,
        "kubelet": software.check_kubelets,
        "cdi": software.check_cdi,
        "driver": gpus.check_driver,
        "cards": gpus.check_cards,
        "taints": partial(taints.check_taints, server=server),
        "plugins": operator.check_plugins_but_the_operators,
        "operator": operator.check_operator,
        "config": gpus.check_config,
        "reports": reported.check_other_reports,
        "serving": partial(serving.check_serving, server=server, selectors=selectors),
    }
    return {name: _forbidden(fleet, name) or check(fleet) for name, check in checks.items()}


def _forbidden(fleet: Fleet, check: str) -> Verdict | None:
    missing = [source for source in _NEEDS.get(check, ()) if source in fleet.forbidden]
    return (
        skipped(f"Needs permission to list {' and '.join(missing)} in the whole cluster") if missing else None
    )
