from tests.support.mps.fixtures import cleanup, rig

__all__ = ["cleanup", "rig"]
