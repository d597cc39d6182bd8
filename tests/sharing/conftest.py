from tests.cli.conftest import gpudra

__all__ = ["gpudra"]
