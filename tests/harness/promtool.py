"""Prometheus's own checker of metrics and rules."""

from functools import partial
from pathlib import Path

from . import debian_12
from .commands import run
from .programs import _once


def promtool(*args: str | Path, stdin: str | None = None) -> str:
    """Return all that it printed. Raises CommandFailed if it finds a fault."""
    folder = _once("promtool", partial(debian_12.unpack, ["prometheus"]))
    result = run([folder / "usr/bin/promtool", *args], stdin=stdin)
    return result.stdout + result.stderr
