from tests.support.controller.embedded import bench

__all__ = ["bench"]
