from tests.support.installed_package import installed

__all__ = ["installed"]
