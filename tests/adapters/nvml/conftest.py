from tests.support.nvml.fixtures import host, make_host

__all__ = ["host", "make_host"]
