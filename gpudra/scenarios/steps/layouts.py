"""Steps about declared MIG layouts."""

from pathlib import Path

import pytest
from pytest_bdd import parsers

from adapters.k8s.api import NODE
from adapters.k8s.codecs.node_annotations import read_report
from core.model.mig_config import LAYOUT_LABEL, LAYOUT_STATE_LABEL
from core.model.node_status import LayoutReport
from gpudra.scenarios.catalog import given, then, when
from gpudra.scenarios.steps.config import write_config
from gpudra.scenarios.world import World, host_of


@pytest.fixture
def layouts_file(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("layouts") / "config.yaml"


@given("MIG layouts are declared")
def _declared(world: World) -> None:
    """The nodes that follow run with `--mig declared`, and have the built-in layouts."""
    _declare(world, None)


@given("the MIG layouts:")
def _layouts(world: World, layouts_file: Path, docstring: str) -> None:
    """Embedded only. The nodes that follow run with `--mig declared`, and this file as `--mig-layouts`."""
    write_config(layouts_file.parent, layouts_file.name, docstring)
    _declare(world, layouts_file)


@when("the MIG layouts become:")
def _edit_layouts(layouts_file: Path, docstring: str) -> None:
    """Embedded only. Edits the file of layouts under running agents."""
    assert layouts_file.exists(), "the nodes were given no file of layouts that could change"
    write_config(layouts_file.parent, layouts_file.name, docstring)


@when(parsers.parse('the node is given the MIG layout "{name}"'))
def _give_layout(world: World, node: str | None, name: str) -> None:
    """Simulated GPUs only. Sets the label `nvidia.com/mig.config`."""
    world.request_layout(host_of(world, node).name, name)


@then(parsers.re(r'the MIG layout is "(?P<state>pending|success|failed)"'))
def _layout_is(world: World, node: str | None, state: str) -> None:
    """The label `nvidia.com/mig.config.state` says so, of the layout that the node has been given last."""
    world.eventually(lambda: _layout_in_state(world, node, state))


@then(
    parsers.re(r'the MIG layout is "(?P<state>pending|failed)" with "(?P<code>\w+)"(?: that "(?P<text>.+)")?')
)
def _layout_is_because(world: World, node: str | None, state: str, code: str, text: str | None) -> None:
    """`gpudra status` gives this code as the reason for that state, with this text in its message."""

    def check() -> None:
        problem = _layout_in_state(world, node, state).problem
        assert problem, "the node gives no reason"
        is_so = problem.code == code and (text or "") in problem.message
        assert is_so, f"the reason is {problem}"

    world.eventually(check)


@then(parsers.re(r"GPU (?P<gpu>\d+) has MIG (?P<mode>on|off)"))
def _has_mig_mode(world: World, node: str | None, gpu: str, mode: str) -> None:
    """Simulated GPUs only. Reads the mode that is in effect, and not one that awaits a reset."""

    def check() -> None:
        found = "on" if host_of(world, node).machine.state().named(gpu).mig_enabled else "off"
        assert found == mode, f"MIG is {found}"

    world.eventually(check)


def _declare(world: World, file: Path | None) -> None:
    assert not world.hosts, "layouts must be declared before the nodes that use them"
    world.declare_layouts(file)


def _layout_in_state(world: World, node: str | None, state: str) -> LayoutReport:
    body = world.api.get(NODE, host_of(world, node).name)
    labels, report = body["metadata"]["labels"], read_report(body)
    layout = report.layout if report else None
    assert layout, "the node's agent follows no MIG layout"
    assert layout.name == labels.get(LAYOUT_LABEL), f"the agent still follows {layout.name}"
    found = labels.get(LAYOUT_STATE_LABEL)
    is_so = found == layout.state == state
    assert is_so, f"it is {found or 'not labelled'}" + (f": {layout.problem}" if layout.problem else "")
    return layout
