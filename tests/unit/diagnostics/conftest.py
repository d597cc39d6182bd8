from tests.support.diagnostics.fixtures import cluster

__all__ = ["cluster"]
