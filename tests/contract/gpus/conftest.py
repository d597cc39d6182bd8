from tests.support.gpu_back_ends import build, reader

__all__ = ["build", "reader"]
