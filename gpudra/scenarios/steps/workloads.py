"""Steps about workloads and groups of pods: how many run, and on which nodes."""

from collections import defaultdict
from collections.abc import Sequence

from pytest_bdd import parsers

from adapters.k8s.api import POD, Json, dig, ref_of
from adapters.k8s.memory.api_server import merge
from adapters.k8s.memory.workloads import is_terminating, wanted_pods
from adapters.k8s.operators.objects import patch_at
from core.errors import BadInput, Code
from core.text import counted, some_of
from gpudra.scenarios.catalog import then, when
from gpudra.scenarios.workloads import REPLICATED, current_pods, manifest_of, replicas_path
from gpudra.scenarios.world import World, condition, in_words, listed, running_pod, scenario_name

_WORKLOAD = r'workload "(?P<workload>[^"]+)"'
_OF_WORKLOAD = rf"(?: of {_WORKLOAD})?"
_COUNT = r"(?P<count>\d+)"
_WHICH = r"(?P<which>the same|different) nodes?"


@when(parsers.re(rf"{_WORKLOAD} is scaled to {_COUNT} replicas?"), converters={"count": int})
def _scale(world: World, workload: str, count: int) -> None:
    """Applies its manifest again, with this many replicas in the field that `kubectl scale` would set."""
    manifest = manifest_of(world, workload)
    if not (path := replicas_path(manifest)):
        cause = f"A {manifest['kind']} has no single number of replicas"
        raise BadInput(Code.BAD_SCENARIO, cause, "Apply its changed manifest instead")
    world.apply([merge(manifest, patch_at(path, count))])


@when(parsers.re(rf"{_WORKLOAD} is deleted"))
def _delete(world: World, workload: str) -> None:
    """Its pods go with it. The step does not wait."""
    world.delete_applied(manifest_of(world, workload))


@when(parsers.re(rf"a pod of {_WORKLOAD} is deleted"))
def _delete_a_pod(world: World, workload: str) -> None:
    """Waits until one of its pods runs, and deletes the first by name that does."""

    def first_running() -> Json:
        running = [pod for pod in current_pods(world, workload) if _is_ready(pod)]
        assert running, f"no pod of {workload} is running"
        return running[0]

    world.delete(POD, ref_of(world.eventually(first_running)).name)


@then(parsers.re(rf"{_WORKLOAD} has {_COUNT} ready (?:pod|replica)s?"), converters={"count": int})
def _has_ready(world: World, workload: str, count: int) -> None:
    """Exactly this many of its pods are ready. Both words count pods, also where a replica has several."""
    _count(world, workload, count, "run")


@then(parsers.re(rf"{_COUNT} pods?{_OF_WORKLOAD} (?P<verb>run|wait)s?"), converters={"count": int})
def _count(world: World, workload: str | None, count: int, verb: str) -> None:
    """Exactly this many do. A pod runs if it is ready, and waits if the scheduler has found it no node."""

    def check() -> None:
        pods = current_pods(world, workload)
        found = [pod for pod in pods if (_is_ready if verb == "run" else _is_waiting)(pod)]
        subject = counted(len(found), "pod") + (f" of {workload}" if workload else "")
        does = verb + "s" * (len(found) == 1)
        assert len(found) == count, f"{subject} {does}, not {count}{_why_not_running(world, pods)}"

    world.eventually(check)


@then(parsers.re(rf"all pods{_OF_WORKLOAD} (?:run|are running)"))
def _all_run(world: World, workload: str | None) -> None:
    """There is a pod, each is ready, and no Deployment or StatefulSet lacks one."""
    world.eventually(lambda: _running_pods(world, workload))


@then(parsers.re(r'pod "(?P<pod>[^"]+)" runs on node "(?P<name>[^"]+)"'))
def _runs_on(world: World, pod: str, name: str) -> None:
    """The pod is ready, on the node that the scenario calls so."""

    def check() -> None:
        found = _node_of(world, running_pod(world, pod))
        assert found == name, f"pod {pod} runs on {found}, not {name}"

    world.eventually(check)


@then(parsers.re(rf'the pods{_OF_WORKLOAD} run on (?:the )?nodes? "(?P<names>[^"]+)"'))
def _run_on(world: World, workload: str | None, names: str) -> None:
    """All of them run, and together use just these nodes. Names are comma-separated."""

    def check() -> None:
        found = sorted(_by_node(world, _running_pods(world, workload)))
        assert set(found) == set(listed(names)), f"they run on {in_words(found)}, not {names}"

    world.eventually(check)


@then(parsers.re(rf'the pods(?: "(?P<pods>[^"]+)"| of {_WORKLOAD}) run on {_WHICH}'))
def _compare_nodes(world: World, pods: str | None, workload: str | None, which: str) -> None:
    """All of them run, on one node or each on its own. Names are comma-separated."""

    def check() -> None:
        bodies = [running_pod(world, it) for it in listed(pods)] if pods else _running_pods(world, workload)
        by_node = _by_node(world, bodies)
        places = (f"{node} runs {some_of(names)}" for node, names in sorted(by_node.items()))
        assert len(by_node) == (1 if which == "the same" else len(bodies)), "; ".join(places)

    world.eventually(check)


def _running_pods(world: World, workload: str | None) -> list[Json]:
    """Return the pods of the scenario or of one workload, and assert that they all exist and run."""
    pods = current_pods(world, workload)
    _require_all_made(world, workload)
    assert pods, f"{workload or 'the scenario'} has no pods"
    ready = sum(map(_is_ready, pods))
    assert ready == len(pods), f"{ready} of {counted(len(pods), 'pod')} run" + _why_not_running(world, pods)
    return pods


def _require_all_made(world: World, workload: str | None) -> None:
    """On a live cluster a controller takes a moment to make a pod, or a quota keeps it from doing so."""
    applied = {manifest["kind"] for manifest in world.applied}
    for kind in (it for it in REPLICATED if it.name in applied):
        for body in world.api.find(kind, world.namespace):
            name = f"{kind.name}/{ref_of(body).name}"
            is_meant = workload is None or workload.lower() in (name.lower(), ref_of(body).name)
            if is_meant and not (is_terminating(body) or dig(body, "metadata", "ownerReferences")):
                made, wanted = len(current_pods(world, name)), wanted_pods({**body, "kind": kind.name})
                assert made == wanted, f"{name} has {counted(made, 'pod')}, and wants {wanted}"


def _why_not_running(world: World, pods: Sequence[Json]) -> str:
    """Return a line about the first pod that is not ready, if there is one."""
    first = next((pod for pod in pods if not _is_ready(pod)), None)
    return f"\npod {ref_of(first).name} is not running: {world.why_waiting(first)}" if first else ""


def _by_node(world: World, pods: Sequence[Json]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for pod in pods:
        names[_node_of(world, pod)].append(ref_of(pod).name)
    return names


def _node_of(world: World, pod: Json) -> str:
    return scenario_name(world, pod["spec"]["nodeName"])


def _is_ready(pod: Json) -> bool:
    return condition(pod, "Ready") == "True"


def _is_waiting(pod: Json) -> bool:
    return condition(pod, "PodScheduled") == "False"
