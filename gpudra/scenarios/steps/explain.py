"""Steps about what `gpudra explain` says."""

from pytest_bdd import parsers

from adapters.cel.selectors import CelSelectors
from adapters.k8s.readers.explain import ApiClusterReader
from core.diagnostics.explain import Explainer
from core.scheduling.allocator.allocator import Allocator
from gpudra.scenarios.catalog import then
from gpudra.scenarios.world import World
from gpudra.views.explain import explanation_lines


@then(parsers.re(r'explaining (?P<kind>pod|claim) "(?P<name>[^"]+)" says "(?P<text>.+)"'))
def _explains(world: World, kind: str, name: str, text: str) -> None:
    """The output of `gpudra explain` contains this text."""
    explainer = Explainer(ApiClusterReader(world.api), Allocator(CelSelectors()))
    explain = explainer.pod if kind == "pod" else explainer.claim

    def check() -> None:
        said = "\n".join(line.plain for line in explanation_lines(explain(name, world.namespace)))
        assert text in " ".join(said.split()), f"it says:\n{said}"

    world.eventually(check)
