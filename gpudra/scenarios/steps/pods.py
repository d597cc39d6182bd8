"""Steps about pods and their claims."""

from pathlib import Path

import pytest
from pytest_bdd import parsers
from pytest_bdd.parser import Feature

from adapters.k8s.api import POD, ref_of
from gpudra.scenarios import manifests
from gpudra.scenarios.catalog import given, then, when
from gpudra.scenarios.world import (
    World,
    condition,
    listed,
    require_told,
    require_warning,
    running_pod,
    warnings_on,
)

_FEATURE_FILE = pytest.StashKey[str]()
_GPUS = r'(?P<count>\d+) GPUs?(?: with the time slice "(?P<time_slice>[^"]+)")?(?: where "(?P<selector>.+)")?'


@when(parsers.re(rf'a pod "(?P<name>[^"]+)" claims {_GPUS}'), converters={"count": int})
def _pod_claims(world: World, name: str, count: int, time_slice: str | None, selector: str | None) -> None:
    """Makes a pod with a claim of its own. The selector is CEL."""
    world.apply(manifests.pod_with_own_claim(name, manifests.claim_spec(count, selector, time_slice)))


@given(parsers.re(rf'a claim "(?P<name>[^"]+)" for {_GPUS}'), converters={"count": int})
def _a_claim(world: World, name: str, count: int, time_slice: str | None, selector: str | None) -> None:
    """Makes a ResourceClaim, which pods can share."""
    world.apply([manifests.claim(name, manifests.claim_spec(count, selector, time_slice))])


@when(
    parsers.re(
        r'a pod "(?P<name>[^"]+)" (?:with the containers "(?P<names>[^"]+)" )?uses claim "(?P<claim>[^"]+)"'
    )
)
def _pod_uses(world: World, name: str, names: str | None, claim: str) -> None:
    """Makes a pod, all of whose containers use that claim."""
    world.apply([manifests.pod_using(name, claim, listed(names or "main"))])


@when("I apply:")
def _apply_text(world: World, docstring: str) -> None:
    """Applies the manifests that follow between triple quotes."""
    manifests.apply(world, docstring)


@when(parsers.parse('I apply "{path}"'))
def _apply_file(world: World, path: str, feature_directory: Path) -> None:
    """Applies a file, or a directory but not its subdirectories. The path is relative to the feature file."""
    manifests.apply(world, feature_directory / path)


def pytest_bdd_before_scenario(request: pytest.FixtureRequest, feature: Feature) -> None:
    request.node.stash[_FEATURE_FILE] = feature.filename


@pytest.fixture
def feature_directory(request: pytest.FixtureRequest) -> Path:
    """Return the feature file's directory, which the paths in it are relative to."""
    return Path(request.node.stash[_FEATURE_FILE]).parent


@when(parsers.re(r'pod "(?P<name>[^"]+)" is deleted(?P<force> by force)?'))
def _delete_pod(world: World, name: str, force: str | None) -> None:
    """Does not wait. By force, the pod goes before its node has released its GPUs."""
    world.delete(POD, name, bool(force))


@then(parsers.parse('pod "{name}" is gone'))
def _is_gone(world: World, name: str) -> None:
    """The pod is no longer in the API."""

    def check() -> None:
        assert not world.api.find(POD, world.namespace, {"metadata.name": name}), f"pod {name} is still there"

    world.eventually(check)


@then(parsers.parse('pod "{name}" is running'))
def _is_running(world: World, name: str) -> None:
    """The pod's Ready condition is true."""
    world.eventually(lambda: running_pod(world, name))


@then(parsers.parse('pod "{name}" is not scheduled'))
def _is_not_scheduled(world: World, name: str) -> None:
    """The scheduler has tried the pod, and found no node."""

    def check() -> None:
        pod = world.api.get(POD, name, world.namespace)
        assert not pod["spec"].get("nodeName"), f"pod {name} is on {pod['spec']['nodeName']}"
        assert condition(pod, "PodScheduled") == "False", f"the scheduler has not yet tried pod {name}"

    world.eventually(check)


@then(parsers.parse('pod "{name}" cannot start, and is told "{text}"'))
def _cannot_start(world: World, name: str, text: str) -> None:
    """The pod is not ready, and what the cluster says of it contains this text."""

    def check() -> None:
        pod = world.api.get(POD, name, world.namespace)
        assert condition(pod, "Ready") != "True", f"pod {name} is running"
        require_told(f"pod {name}", text, world.why_waiting(pod))

    world.eventually(check)


@then(parsers.parse('pod "{name}" has a warning "{reason}"'))
def _is_warned(world: World, name: str, reason: str) -> None:
    """The pod has a Warning event from gpudra, with this code as its reason."""

    def check() -> None:
        uid = ref_of(world.api.get(POD, name, world.namespace)).uid
        require_warning(world, uid, f"pod {name}", reason)

    world.eventually(check)


@then(parsers.parse('pod "{name}" has no warning'))
def _is_not_warned(world: World, name: str) -> None:
    """The pod is running, and has no Warning event from gpudra."""
    events = warnings_on(world, ref_of(world.eventually(lambda: running_pod(world, name))).uid)
    assert not events, f"pod {name} has the warning {events[0]['reason']}: {events[0]['message']}"
