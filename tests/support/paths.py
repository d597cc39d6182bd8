"""The repository's root, from which tests find its files."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
EXAMPLE_SCENARIOS = REPOSITORY / "examples/scenarios"
EXAMPLE_STEPS = REPOSITORY / "examples/own-steps"
