import pytest

from tests.support.scheduling.manifests import save


@pytest.fixture
def simulate(gpudra, tmp_path):
    """Simulates the manifests on a copy of `fleet`, which is quicker than starting agents."""

    def run(*bodies, fleet=(), flags=()):
        if fleet:
            flags = [*flags, "--fleet", save(tmp_path / "fleet.json", *fleet)]
        return gpudra("simulate", save(tmp_path / "in.json", *bodies), *flags, "-o", "json")

    return run
