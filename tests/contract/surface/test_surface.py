"""Everything that users' scripts, manifests and dashboards name, held to a snapshot.

Help text and messages are not in it. `release_0_1_0/` has the lines that the release had too, and is never
rewritten. It leaves out the release's entries for NVIDIA's chart values, which a template checks, its default
memory request, and the device of a GPU under `sharing.mps`, whose replicas are devices of their own.
"""

from pathlib import Path

import pytest

from .collect import SNAPSHOT, collect, read_lines
from .declared import reporting_commands

RELEASE = Path(__file__).with_name("release_0_1_0")


def test_the_public_surface_is_that_of_the_snapshot():
    found, pinned = collect(), read_lines(SNAPSHOT)
    differences = [
        f"{change} {name}.txt: {line}"
        for change, these, others in (("REMOVED from", pinned, found), ("added to", found, pinned))
        for name, lines in these.items()
        for line in sorted(set(lines) - set(others.get(name, ())))
    ]
    if differences:
        advice = (
            "Put back what is removed, since users rely on it. To accept what is added, run "
            f"`.venv/bin/python -m {__package__}` and commit the snapshot."
        )
        pytest.fail("\n".join([*differences, advice]), pytrace=False)


def test_the_snapshot_has_the_keys_of_every_command_that_prints_json():
    covered = {line.partition(" $")[0].removesuffix(" --local") for line in read_lines(SNAPSHOT)["json"]}
    assert covered == reporting_commands()


def test_the_snapshot_has_all_that_the_release_had():
    pinned, released = read_lines(SNAPSHOT), read_lines(RELEASE)
    assert released.keys() == pinned.keys()
    lost = [line for name, lines in released.items() for line in lines if line not in pinned[name]]
    # Every command line that worked with the argument required still works.
    assert lost == ["gpudra simulate ARGUMENT-1 is required"]
