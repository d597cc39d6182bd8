"""Steps about use: simulated load and heat, and what the agent then reports of pods and GPUs.

A check fails if its figure is not known. Only the steps that ask for just that accept an absent figure.
"""

from collections.abc import Iterable

import pytest
from pytest_bdd import parsers
from pytest_bdd.parser import Scenario

from adapters.k8s.api import NODE, POD, ref_of
from adapters.k8s.codecs.node_annotations import read_report
from core.model.node_status import NamespacedName
from core.model.quantity import MEBIBYTE
from core.model.sample import GpuSample, is_throttled
from core.model.usage import ContainerUsage, GpuUsageReport
from core.node.usage.fake_load import FAKE_LOAD_ANNOTATION
from gpudra.scenarios.catalog import definitions, then, when
from gpudra.scenarios.live_world import refused
from gpudra.scenarios.world import World, bytes_in, host_of, running_pod

_GPU = r"GPU (?P<gpu>\d+)"
_POD = r'pod "(?P<pod>[^"]+)"'
_USER = rf'(?:container "(?P<container>[^"]+)" of )?{_POD}'
_BOUND = r"(?:(?P<bound>more|less) than )?"
_MEMORY = rf'{_BOUND}"(?P<memory>[^"]+)"'
_PERCENT = rf"{_BOUND}(?P<percent>\d+)%"
_CELSIUS = r"(?P<celsius>\d+) (?:°C|degrees)"
_UNIT_SECONDS = {"second": 1, "minute": 60, "hour": 3600}

_Rows = list[tuple[GpuUsageReport, ContainerUsage]]


def pytest_bdd_before_scenario(request: pytest.FixtureRequest, scenario: Scenario) -> None:
    """Have a scenario with one of these steps sampled from its start, since idle time counts from then."""
    phrases = [each.parser for each in definitions() if each.function.__module__ == __name__]
    if any(phrase.is_matching(step.name) for step in scenario.steps for phrase in phrases):
        request.getfixturevalue("world").start_sampling()


@when(parsers.re(rf'{_POD} is given the load "(?P<load>[^"]*)"'))
def _give_load(world: World, pod: str, load: str) -> None:
    """Simulated GPUs only. Waits until the pod runs, and sets its annotation `gpudra.dev/fake-load`."""
    _annotate(world, pod, load)


@when(parsers.re(f"the load of {_POD} is removed"))
def _remove_load(world: World, pod: str) -> None:
    """Simulated GPUs only. Removes that annotation."""
    _annotate(world, pod, None)


@when(parsers.re(f"{_GPU} is heated to {_CELSIUS}"))
def _heat(world: World, node: str | None, gpu: str, celsius: str) -> None:
    """Simulated GPUs only. The GPU has this temperature whatever its load, until the step `is mended`."""
    host_of(world, node).machine.heat(gpu, int(celsius))


@then(parsers.re(rf"{_USER} (?P<verb>uses|holds) {_MEMORY} of GPU memory"))
def _memory(world: World, container: str | None, pod: str, verb: str, bound: str | None, memory: str) -> None:
    """Adds up its devices, to the nearest MiB. It holds its memory limit, or else its part of the device."""
    expected = float(bytes_in(memory) / MEBIBYTE)

    def check() -> None:
        rows = _rows(world, pod, container)
        figures = (
            _measured(gpu, row.memory_bytes, "the pod's memory")
            if verb == "uses"
            else _known(gpu, row.held_memory_bytes, "how much memory the pod holds")
            for gpu, row in rows
        )
        _compare(sum(figures) / MEBIBYTE, bound, expected, f"it {verb} {{}} MiB")

    world.eventually(check)


@then(parsers.re(rf"{_USER} uses {_PERCENT} of the GPU time"))
def _utilization(world: World, container: str | None, pod: str, bound: str | None, percent: str) -> None:
    """Adds up its GPUs and partitions, each of which has 100%, to the nearest percent."""

    def check() -> None:
        rows = _rows(world, pod, container)
        found = sum(_measured(gpu, row.utilization_percent, "the pod's utilization") for gpu, row in rows)
        _compare(found, bound, int(percent), "it uses {}%")

    world.eventually(check)


@then(parsers.re(rf"{_USER} holds {_PERCENT} of a GPU"))
def _holds(world: World, container: str | None, pod: str, bound: str | None, percent: str) -> None:
    """Two GPUs are 200%. A partition counts by its compute slices. The users of one claim divide it."""

    def check() -> None:
        found = 100 * sum(row.held_ratio for _, row in _rows(world, pod, container))
        _compare(found, bound, int(percent), "it holds {}%")

    world.eventually(check)


@then(parsers.re(rf"the GPU time of {_POD} is not known"))
def _utilization_unknown(world: World, pod: str) -> None:
    """Its GPUs have been sampled, and do not tell the pod's own utilization, as under MPS."""

    def check() -> None:
        for gpu, row in _rows(world, pod):
            _sample(gpu)
            assert row.utilization_percent is None, f"it uses {row.utilization_percent:.0f}% of {gpu.name}"

    world.eventually(check)


@then(
    parsers.re(
        rf"{_POD} has been idle for (?P<less>less than )?(?P<count>\d+) (?P<unit>second|minute|hour)s?"
    )
)
def _idle(world: World, pod: str, less: str | None, count: str, unit: str) -> None:
    """It has left all of its devices idle for at least this long, or for less. A busy pod has 0 seconds."""

    def check() -> None:
        rows = _rows(world, pod)
        seconds = min(_measured(gpu, row.idle_seconds, "the pod's idle time") for gpu, row in rows)
        is_shorter = seconds < int(count) * _UNIT_SECONDS[unit]
        assert is_shorter == bool(less), f"it has been idle for {int(seconds)} s"

    world.eventually(check)


@then(parsers.re(rf"{_GPU} is {_PERCENT} busy"))
def _busy(world: World, node: str | None, gpu: str, bound: str | None, percent: str) -> None:
    """To the nearest percent. In MIG mode, only Hopper and later GPUs tell this."""

    def check() -> None:
        report = _gpu(world, node, gpu)
        found = _measured(report, report.devices[0].utilization_percent, "its utilization")
        _compare(found, bound, int(percent), "it is {}% busy")

    world.eventually(check)


@then(parsers.re(rf"{_GPU} has {_MEMORY} of memory in use"))
def _memory_in_use(world: World, node: str | None, gpu: str, bound: str | None, memory: str) -> None:
    """To the nearest MiB, with its partitions."""
    expected = float(bytes_in(memory) / MEBIBYTE)

    def check() -> None:
        report = _gpu(world, node, gpu)
        found = _measured(report, report.devices[0].memory_bytes, "its memory")
        _compare(found / MEBIBYTE, bound, expected, "it has {} MiB in use")

    world.eventually(check)


@then(parsers.re(rf"{_GPU} is (?P<side>hotter|cooler) than {_CELSIUS}"))
def _temperature(world: World, node: str | None, gpu: str, side: str, celsius: str) -> None:
    """A simulated GPU goes from 32 °C when idle to 74 °C when fully busy."""

    def check() -> None:
        report = _gpu(world, node, gpu)
        found = _known(report, _sample(report).temperature_celsius, "its temperature")
        _compare(found, "more" if side == "hotter" else "less", int(celsius), "it is at {} °C")

    world.eventually(check)


@then(parsers.re(rf"{_GPU} draws {_BOUND}(?P<watts>\d+) W"))
def _power(world: World, node: str | None, gpu: str, bound: str | None, watts: str) -> None:
    """To the nearest watt."""

    def check() -> None:
        report = _gpu(world, node, gpu)
        _compare(_known(report, _sample(report).power_watts, "its power"), bound, int(watts), "it draws {} W")

    world.eventually(check)


@then(parsers.re(rf"{_GPU} is (?P<negated>not )?throttling"))
def _throttling(world: World, node: str | None, gpu: str, negated: str | None) -> None:
    """Heat or a hardware signal slows it down. Its power cap does not count, since full load reaches that."""

    def check() -> None:
        report = _gpu(world, node, gpu)
        reasons = _sample(report).throttling
        assert reasons is not None, f"{report.name} does not tell whether it is throttling"
        is_throttling = is_throttled(reasons)
        assert is_throttling != bool(negated), f"it is slowed down by: {_listed(reasons) or 'nothing'}"

    world.eventually(check)


@then(parsers.re(rf"the use of {_GPU} is not known"))
def _no_sample(world: World, node: str | None, gpu: str) -> None:
    """The agent answers, and has no sample of the GPU, as when it is withdrawn."""

    def check() -> None:
        assert not _gpu(world, node, gpu).sample, "the agent has a sample of it"

    world.eventually(check)


def _annotate(world: World, name: str, load: str | None) -> None:
    pod = world.eventually(lambda: running_pod(world, name))
    node, ref = pod["spec"]["nodeName"], ref_of(pod)
    report = read_report(world.api.get(NODE, node))
    if not (report and report.simulated):
        raise refused(f"This step is for simulated GPUs, and {node} has none")
    world.api.patch(POD, ref.name, ref.namespace, {"metadata": {"annotations": {FAKE_LOAD_ANNOTATION: load}}})


def _rows(world: World, name: str, container: str | None = None) -> _Rows:
    """Return what the pod's agent reports of it, or of one container, on each device. There is some."""
    pod = running_pod(world, name)
    gpus, owner = world.usage(pod["spec"]["nodeName"]).gpus, NamespacedName.of(ref_of(pod))
    rows = [(gpu, row) for gpu in gpus for it in gpu.devices for row in it.containers if row.pod == owner]
    assert rows, f"the agent knows of no GPU that pod {name} holds or uses"
    own = [(gpu, row) for gpu, row in rows if container in (None, row.container)]
    assert own, f"the pod's containers with a GPU are: {_listed(row.container for _, row in rows)}"
    return own


def _gpu(world: World, node: str | None, index: str) -> GpuUsageReport:
    gpus = [gpu for gpu in world.usage(host_of(world, node).name).gpus if gpu.index == int(index)]
    assert gpus, f"the agent reports no GPU {index}"
    return gpus[0]


def _sample(gpu: GpuUsageReport) -> GpuSample:
    assert gpu.sample, f"the agent has no sample of {gpu.name}, which may be withdrawn or not answering"
    return gpu.sample


def _measured(gpu: GpuUsageReport, figure: float | None, what: str) -> float:
    """Return a figure that comes from the GPU's sample, or fail with why there is none."""
    _sample(gpu)
    return _known(gpu, figure, what)


def _known(gpu: GpuUsageReport, figure: float | None, what: str) -> float:
    assert figure is not None, f"{gpu.name} does not tell {what}"
    return figure


def _compare(found: float, bound: str | None, expected: float, complaint: str) -> None:
    """Compare with a bound exactly, or else to the nearest whole unit. The complaint takes the figure."""
    by_bound = {"more": found > expected, "less": found < expected, None: round(found) == round(expected)}
    is_as_expected = by_bound[bound]
    assert is_as_expected, complaint.format(f"{round(found, 2):.12g}")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(names)))
