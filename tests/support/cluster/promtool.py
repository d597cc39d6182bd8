"""Prometheus's own checker of metrics and rules."""

from functools import partial
from pathlib import Path

from . import debian
from .cache import cached
from .commands import run


def promtool(*args: str | Path, stdin: str | None = None) -> str:
    """Return all that it printed. Raises CommandFailed if it finds a fault."""
    directory = cached("promtool", partial(debian.unpack, debian.DEBIAN_12, ["prometheus"]))
    result = run([directory / "usr/bin/promtool", *args], stdin=stdin)
    return result.stdout + result.stderr
