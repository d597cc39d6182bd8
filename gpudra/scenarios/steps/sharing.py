"""Steps about sharing a GPU: MPS, shares of its memory, and MIG partitions."""

from fractions import Fraction

from pytest_bdd import parsers

from adapters.fake_gpu.state import SimulatedGpu
from adapters.k8s.api import POD, Json
from core.model.claim import ConfigKind
from core.model.quantity import MEBIBYTE, parse_quantity
from gpudra.scenarios import manifests
from gpudra.scenarios.catalog import given, then, when
from gpudra.scenarios.world import World, bytes_in, host_of, in_words, listed, running_pod, uuids_seen

_POD = r'a pod "(?P<name>[^"]+)" claims'
_LIMITS = r'(?: with (?P<threads>\d+)% of the threads)?(?: limited to "(?P<memory>[^"]+)")?'
_WHERE = r'(?: where "(?P<selector>.+)")?'
_BY_HAND = parsers.re(
    r'an administrator gives GPU (?P<index>\d+) (?:no partitions|the partitions "(?P<profiles>[^"]+)")'
)


@when(parsers.re(rf"{_POD} (?P<count>\d+) GPUs? under MPS{_LIMITS}{_WHERE}"))
def _claims_mps(
    world: World, name: str, count: str, threads: str | None, memory: str | None, selector: str | None
) -> None:
    """The claim has a `GpuConfig`. The memory limit is a quantity, such as `4Gi`."""
    _create_pod(
        world, name, _under_mps(manifests.claim_spec(int(count), selector), ConfigKind.GPU, threads, memory)
    )


@when(parsers.re(rf'{_POD} "(?P<memory>[^"]+)" of GPU memory{_WHERE}'))
def _claims_memory(world: World, name: str, memory: str, selector: str | None) -> None:
    """The claim uses `capacity.requests`. In the sharing steps, a pod's name may be `namespace/name`."""
    spec = manifests.claim_spec(1, selector)
    spec["devices"]["requests"][0]["exactly"]["capacity"] = {"requests": {"memory": memory}}
    _create_pod(world, name, spec)


@when(parsers.re(rf'{_POD} the partitions? "(?P<profiles>[^"]+)"(?P<together> of one GPU)?'))
def _claims_partitions(world: World, name: str, profiles: str, together: str | None) -> None:
    """Profiles are comma-separated. Each goes to a container of its own: `part-1`, `part-2` and so on."""
    _create_pod(world, name, manifests.partitions_spec(listed(profiles), bool(together)))


@when(parsers.re(rf'{_POD} the partition "(?P<profile>[^"]+)" under MPS{_LIMITS}'))
def _claims_mps_partition(
    world: World, name: str, profile: str, threads: str | None, memory: str | None
) -> None:
    """The claim has a `MigDeviceConfig`."""
    _create_pod(
        world, name, _under_mps(manifests.partitions_spec([profile]), ConfigKind.MIG, threads, memory)
    )


@when(parsers.parse('the pods "{names}" have ended'))
def _end_pods(world: World, names: str) -> None:
    """Deletes each pod, and waits until all are gone."""
    places = [name.rpartition("/")[::2] for name in listed(names)]
    pods = [
        (name, world.namespace_for(namespace) if namespace else world.namespace) for namespace, name in places
    ]
    for name, namespace in pods:
        world.delete(POD, name, namespace=namespace)

    def check() -> None:
        left = [name for name, namespace in pods if world.api.find(POD, namespace, {"metadata.name": name})]
        assert not left, f"still there: {', '.join(left)}"

    world.eventually(check)


@given(_BY_HAND)
@when(_BY_HAND)
def _partition_by_hand(world: World, node: str | None, index: str, profiles: str | None) -> None:
    """Embedded only. Switches MIG on, and keeps each partition whose profile is still listed."""
    host_of(world, node).machine.partition(index, listed(profiles) if profiles else [])


@then(parsers.re(r'the containers? of pod "(?P<name>[^"]+)" sees? the partitions? "(?P<profiles>[^"]+)"'))
def _sees_partitions(world: World, name: str, profiles: str) -> None:
    """Simulated GPUs only. Give a profile for each container, in order. Each sees only its own partition."""

    def check() -> None:
        containers = running_pod(world, name)["spec"]["containers"]
        seen = [uuids_seen(world, name, container["name"]) for container in containers]
        gpus = (gpu for host in world.hosts for gpu in host.machine.state().gpus)
        existing = {instance.uuid: instance.profile for gpu in gpus for instance in gpu.mig_instances}
        profiles_seen = [[existing.get(uuid, uuid) for uuid in uuids] for uuids in seen]
        told = in_words(" and ".join(each) or "nothing" for each in profiles_seen)
        assert profiles_seen == [[it] for it in listed(profiles)], f"pod {name} sees {told}, not {profiles}"
        assert len({uuid for (uuid,) in seen}) == len(seen), f"two containers of pod {name} see one partition"

    world.eventually(check)


@then(parsers.re(rf'pod "(?P<name>[^"]+)" runs under MPS{_LIMITS}'))
def _runs_under_mps(world: World, name: str, threads: str | None, memory: str | None) -> None:
    """Reads the pod's variables and daemon, which rounds down to GiB. A limit left out must be absent."""
    expected = float(threads or 100), bytes_in(memory or "0")

    def check() -> None:
        found = _mps_limits(world, running_pod(world, name))
        assert found == expected, (
            f"it has {found[0]:g}% of the threads, and {float(found[1] / MEBIBYTE):.12g} MiB"
        )

    world.eventually(check)


@then(
    parsers.re(r'(?:one GPU|GPU (?P<index>\d+)) has (?:no partitions|the partitions? "(?P<profiles>[^"]+)")')
)
def _has_partitions(world: World, node: str | None, index: str | None, profiles: str | None) -> None:
    """Simulated GPUs only. Reads the GPU itself. The profiles may be in any order."""

    def check() -> None:
        gpus = [_gpu(world, node, index)] if index else host_of(world, node).machine.state().gpus
        found = [sorted(instance.profile for instance in gpu.mig_instances) for gpu in gpus]
        told = (
            f"GPU {gpu.hardware.index} has {in_words(it, 'no partitions')}"
            for gpu, it in zip(gpus, found, strict=True)
        )
        assert found.count(sorted(listed(profiles) if profiles else [])) == 1, (
            "; ".join(told) or "the node has no GPU"
        )

    world.eventually(check)


@then(parsers.parse('GPU {index} has the compute mode "{mode}"'))
def _has_compute_mode(world: World, node: str | None, index: str, mode: str) -> None:
    """Simulated GPUs only. The mode is `Default` or `ExclusiveProcess`."""

    def check() -> None:
        found = _gpu(world, node, index).settings.compute_mode.value
        assert found == mode, f"GPU {index} has the compute mode {found}, not {mode}"

    world.eventually(check)


@then("every GPU is as it began")
def _as_it_began(world: World) -> None:
    """Embedded only. Each GPU has the settings and partitions of its SPEC, and no MPS daemon is left."""

    def check() -> None:
        for host in world.hosts:
            for gpu in host.machine.state().gpus:
                now, before = _configuration(gpu), _configuration(SimulatedGpu.installed(gpu.hardware))
                changed = in_words((what for what in now if now[what] != before[what]), "")
                assert not changed, f"GPU {gpu.hardware.index} of {host.name} differs in its {changed}"
        assert not (daemons := world.mps_daemons()), f"an MPS daemon is left: {in_words(daemons)}"

    world.eventually(check)


def _under_mps(spec: Json, kind: ConfigKind, threads: str | None, memory: str | None) -> Json:
    config = manifests.mps_config(kind.value, int(threads) if threads else None, memory)
    return {"devices": {**spec["devices"], "config": [config]}}


def _create_pod(world: World, name: str, spec: Json) -> None:
    namespace, _, name = name.rpartition("/")
    objects = manifests.pod_with_container_for_each(name, spec)
    world.apply(manifests.in_namespace(namespace, objects) if namespace else objects)


def _mps_limits(world: World, pod: Json) -> tuple[float, Fraction]:
    """Return a pod's thread percentage and memory limit, which is zero if there is none.

    A client's own variables can only lower the limits of its daemon.
    """
    container = pod["spec"]["containers"][0]["name"]
    env = world.environment(pod, container)
    assert "CUDA_MPS_PIPE_DIRECTORY" in env, "it was given no MPS daemon"
    threads = world.ask_mps(pod, container, "get_default_active_thread_percentage")
    memory = world.ask_mps(pod, container, "get_default_device_pinned_mem_limit 0")
    own_memory = env.get("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", "0=0M").removeprefix("0=")
    return (
        min(float(threads), float(env.get("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", 100))),
        parse_quantity(f"{own_memory}i") or parse_quantity(f"{memory or '0M'}i"),
    )


def _gpu(world: World, node: str | None, index: str) -> SimulatedGpu:
    return host_of(world, node).machine.state().named(index)


def _configuration(gpu: SimulatedGpu) -> dict[str, object]:
    mode = gpu.mig_enabled, gpu.mig_switch_pending
    return {"settings": gpu.settings, "MIG mode": mode, "partitions": gpu.mig_instances}
