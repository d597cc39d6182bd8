"""Prepare, unprepare and Allocate in every sharing mode, among crashes, reboots, faults and new configs."""

from itertools import count

import pytest
from hypothesis import seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.recovery.machine.node import Node
from tests.rig import SIDE_EFFECTS

MODES = {
    *("exclusive", "time-sliced", "replica", "MPS by claim", "MPS by config", "share by memory"),
    *("exclusive by Allocate", "replica by Allocate", "MPS by config by Allocate", "admin access"),
    *("carved partition", "made partition", "MPS in carved partition", "MPS in made partition"),
}
TROUBLES = {"crash", "fault", "outage", "full disk", "reboot", "new driver", "damaged record"}
CRASHES = {f"crash {moment} {call}" for moment in ("before", "after") for call in SIDE_EFFECTS}


def run(steps):
    """Returns what was met on the way, lest a run pass for having tried nothing."""
    Node.seen.clear()
    seeds = count()
    while Node.seen["steps"] < steps:
        run_state_machine_as_test(
            seed(next(seeds))(lambda: Node()),
            settings=settings(max_examples=25, stateful_step_count=40, database=None),
        )
        print(Node.seen["steps"], "steps", flush=True)
    print(*(f"{times:8} {what}" for what, times in sorted(Node.seen.items())), sep="\n")
    return set(Node.seen)


def test_the_node_keeps_its_promises_whatever_happens():
    assert (MODES | TROUBLES) - run(steps=2_000) == set()


@pytest.mark.long
def test_the_node_keeps_its_promises_for_100_000_steps():
    assert (MODES | TROUBLES | CRASHES) - run(steps=100_000) == set()
