"""Steps about repair: workloads that can be evicted, a repair's steps, and the Node's conditions."""

import secrets

from pytest_bdd import parsers

from adapters.k8s.api import NODE, POD, Json, ref_of
from adapters.k8s.codecs.health_overrides import reset_key
from adapters.k8s.codecs.node_annotations import read_evictions
from gpudra.scenarios import manifests
from gpudra.scenarios.catalog import given, then, when
from gpudra.scenarios.world import World, condition, host_of, in_words, listed, reported_gpu, uuids_seen

_GPU = r"GPU (?P<gpu>\d+)"
_DEPLOYMENT = r'a Deployment "(?P<name>[^"]+)" has (?P<replicas>\d+) pods?'
_BUDGET = parsers.re(r'a disruption budget lets (?P<count>\d+) pods? of "(?P<name>[^"]+)" go')


@when(parsers.re(rf'{_DEPLOYMENT}, each claiming (?:a GPU|the partition "(?P<profile>[^"]+)")'))
def _claiming(world: World, name: str, replicas: str, profile: str | None) -> None:
    """Each pod has a claim of its own. Unlike a bare pod, it is evicted from a faulty GPU."""
    spec = manifests.partitions_spec([profile]) if profile else manifests.claim_spec()
    template, pod = manifests.pod_with_own_claim(name, spec)
    world.apply([template, manifests.as_deployment(pod, int(replicas))])


@when(parsers.re(rf'{_DEPLOYMENT}, each asking for one "(?P<resource>[^"]+)"'))
def _asking(world: World, name: str, replicas: str, resource: str) -> None:
    """Each pod has that in its limits."""
    world.apply([manifests.as_deployment(manifests.pod_asking(name, resource), int(replicas))])


@given(_BUDGET)
@when(_BUDGET)
def _budget(world: World, count: str, name: str) -> None:
    """Makes or changes a PodDisruptionBudget with this `maxUnavailable`, for pods labelled `app=<name>`."""
    world.apply([manifests.disruption_budget(name, int(count))])


@when(parsers.re(f"a reset of {_GPU} is asked for"))
def _ask_for_reset(world: World, node: str | None, gpu: str) -> None:
    """Embedded only. Acts like `gpudra reset`, and does not wait."""
    key = reset_key(world.eventually(lambda: reported_gpu(world, node, gpu)).name)
    world.api.patch(
        NODE, host_of(world, node).name, "", {"metadata": {"annotations": {key: secrets.token_hex(4)}}}
    )


@then(parsers.re(r'the pods of "(?P<name>[^"]+)" run on GPUs? (?P<gpus>\d+(?:, \d+)*)'))
def _run_on(world: World, node: str | None, name: str, gpus: str) -> None:
    """Simulated GPUs only. All pods labelled `app=<name>` run, and together use just these GPUs."""

    def check() -> None:
        indexes = {
            uuid: gpu.hardware.index
            for gpu in host_of(world, node).machine.state().gpus
            for uuid in (gpu.hardware.uuid, *(instance.uuid for instance in gpu.mig_instances))
        }
        pods = world.api.find(POD, world.namespace, labels={"app": name})
        assert pods, f"no pod has the label app={name}"
        uuids = {uuid for pod in pods for uuid in uuids_seen(world, ref_of(pod).name)}
        assert uuids <= indexes.keys(), "some of them run on another node"
        seen = sorted({indexes[uuid] for uuid in uuids})
        assert set(seen) == set(map(int, listed(gpus))), f"the GPUs that they run on are: {in_words(seen)}"

    world.eventually(check)


@then(parsers.re(rf'the repair of {_GPU} is at "(?P<step>[^"]+)"(?:, saying "(?P<text>.+)")?'))
def _is_at_step(world: World, node: str | None, gpu: str, step: str, text: str | None) -> None:
    """`gpudra status` shows this step, and its message contains this text."""

    def check() -> None:
        repair = reported_gpu(world, node, gpu).repair
        assert repair, "it is not under repair"
        assert repair.step == step, f"it is at {repair.step}: {repair.detail.message}"
        assert (text or "") in repair.detail.message, f"it says: {repair.detail.message}"

    world.eventually(check)


@then(parsers.re(f"{_GPU} is not under repair"))
def _is_not_under_repair(world: World, node: str | None, gpu: str) -> None:
    """`gpudra status` shows no step of a repair, not even its end."""

    def check() -> None:
        repair = reported_gpu(world, node, gpu).repair
        assert repair is None, f"it is at {repair.step}"

    world.eventually(check)


@then(parsers.re(rf'an eviction from {_GPU} is answered with "(?P<code>[^"]+)"'))
def _is_answered(world: World, node: str | None, gpu: str, code: str) -> None:
    """The controller says this of a pod that is still there, such as `EvictionBlocked` or `PodNotEvicted`."""

    def check() -> None:
        name = reported_gpu(world, node, gpu).name
        codes = [str(it.outcome.code) for it in read_evictions(_node(world, node)) if it.gpu == name]
        assert code in codes, f"the answers are: {in_words(codes)}"

    world.eventually(check)


@then(parsers.re(r'the node\'s condition "(?P<name>[^"]+)" is (?P<status>True|False)'))
def _has_condition(world: World, node: str | None, name: str, status: str) -> None:
    """The conditions that gpudra writes are `GpuNeedsReboot` and `GpuNeedsAttention`."""

    def check() -> None:
        assert (found := condition(_node(world, node), name)) == status, f"it is {found or 'absent'}"

    world.eventually(check)


def _node(world: World, node: str | None) -> Json:
    return world.api.get(NODE, host_of(world, node).name)
