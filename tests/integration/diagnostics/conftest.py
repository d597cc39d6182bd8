from tests.support.diagnostics.fixtures import cluster, connected, gpudra

__all__ = ["cluster", "connected", "gpudra"]
