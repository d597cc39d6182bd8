from tests.support.diagnostics.explain_fixtures import explain, simulate, world

__all__ = ["explain", "simulate", "world"]
