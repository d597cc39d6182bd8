from tests.support.diagnostics.explain_fixtures import world

__all__ = ["world"]
