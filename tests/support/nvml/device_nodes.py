"""These helpers serve the tests that make device nodes."""

import os
from pathlib import Path

import pytest

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make device nodes")


def numbers(node: Path) -> tuple[int, int]:
    return os.major(node.stat().st_rdev), os.minor(node.stat().st_rdev)
