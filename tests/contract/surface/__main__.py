"""Rewrites the snapshot from this checkout."""

from .collect import SNAPSHOT, collect

for name, lines in collect().items():
    (SNAPSHOT / f"{name}.txt").write_text("".join(f"{line}\n" for line in lines))
