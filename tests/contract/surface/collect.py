"""Collects the whole public surface, as sorted lines under the name of each file of the snapshot."""

from pathlib import Path
from tempfile import TemporaryDirectory

from . import agent, declared, embedded
from .runs import Runs, isolated

SNAPSHOT = Path(__file__).with_name("snapshot")


def read_lines(directory):
    return {path.stem: path.read_text().splitlines() for path in sorted(directory.glob("*.txt"))}


def collect():
    runs = Runs()
    with TemporaryDirectory() as directory, isolated(Path(directory)):
        from_files = embedded.run_file_commands(runs)
        published = embedded.run_cluster_commands(runs)
        metrics, served = agent.run_agent(runs)
    parts = {
        "chart": declared.chart(),
        "codes": declared.codes(),
        "commands": declared.commands(),
        "config": declared.config(),
        "exits": runs.exit_lines,
        "inputs": [*from_files["inputs"], *declared.simulation_words()],
        "json": runs.json_lines(),
        "metrics": metrics,
        "names": [*declared.names(), *served],
        "published": published,
        "steps": [*from_files["steps"], *declared.python_api()],
    }
    return {name: sorted(set(lines)) for name, lines in parts.items()}
