"""Prepare, unprepare and Allocate in every sharing mode, among crashes, stalls, outages and new configs.

`python -m tests.support.state_machine SEED` repeats a failed run, and prints all that happened in it.
"""

import logging
from collections import Counter
from itertools import count

import pytest

from adapters.disk.state_files import JsonLastGoodConfig
from core.model.checkpoint import ClaimCheckpoint
from core.node.advertisement import AdvertisementReconciler
from core.node.allocatable.devices import PublishedGpus
from core.node.device_plugin.setup import GpuSetupQueue
from core.node.dra import prepare as preparer
from tests.support.state_machine.node import Node
from tests.support.state_machine.troubles import OUTAGES

MODES = {
    *("exclusive", "time-sliced", "replica", "MPS by claim", "MPS by config", "share by memory"),
    *("exclusive by Allocate", "replica by Allocate", "MPS by config by Allocate", "admin access"),
    *("carved partition", "made partition", "MPS in carved partition", "MPS in made partition"),
}
TROUBLES = {
    *("crash", "fault", "stall", "reboot", "new driver", "bad config", "damaged record", "old records"),
    *("Xid withdrawn beside a stall", "offer tried", *OUTAGES),
}
SHARDS, SEEDS_IN_A_SHARD, STEPS_IN_A_SHARD = 10, 1_000, 100_000


@pytest.fixture(autouse=True)
def _no_log():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


def run_one(seed, frequent=()):
    node = Node(seed, frequent)
    try:
        node.run()
    except Exception as error:
        error.add_note(f"To see this run: python -m tests.support.state_machine {seed}")
        raise
    finally:
        node.rig.kill()
    return node


def run(steps, first_seed=0):
    """Return what was met on the way, lest a run pass for having tried nothing."""
    seen, seeds = Counter(), count(first_seed)
    while seen["steps"] < steps:
        seen += run_one(next(seeds)).seen
    print(*(f"{times:8} {what}" for what, times in sorted(seen.items())), sep="\n")
    return set(seen)


def test_the_node_keeps_its_promises_whatever_happens():
    assert (MODES | TROUBLES) - run(steps=40_000) == set()


def test_a_seed_gives_the_same_run_each_time():
    assert run_one(1).log == run_one(1).log


@pytest.mark.long
@pytest.mark.parametrize("shard", range(SHARDS))
def test_the_node_keeps_its_promises_for_a_million_steps(shard):
    assert (MODES | TROUBLES) - run(STEPS_IN_A_SHARD, shard * SEEDS_IN_A_SHARD) == set()


# Each of these takes one safeguard out of the agent.


def forget_limits_with_the_config(patch):
    after_reboot = ClaimCheckpoint.after_reboot
    patch.setattr(JsonLastGoodConfig, "load", lambda _: None)
    patch.setattr(preparer, "_require_config_applied", lambda *_: None)
    patch.setattr(
        ClaimCheckpoint,
        "after_reboot",
        lambda it: after_reboot(it) if it.is_reservation else ClaimCheckpoint(it.claim, ()),
    )


def set_gpus_up_on_the_loop_that_lists_them(patch):
    list_offers, set_up = AdvertisementReconciler.reconcile, GpuSetupQueue.reconcile

    def reconcile(advertisement):
        list_offers(advertisement)
        for uuid in advertisement._discovery.uuids():
            set_up(advertisement._setup, uuid)

    patch.setattr(AdvertisementReconciler, "reconcile", reconcile)
    patch.setattr(GpuSetupQueue, "reconcile", lambda *_: None)


def take_a_slice_for_written_before_it_is(patch):
    intend = PublishedGpus.intend
    patch.setattr(PublishedGpus, "intend", lambda it, gpus: (intend(it, gpus), it.confirm(gpus)))


def check_health_only_before_the_lock(patch):
    prepare, check, first_answers = (
        preparer.ClaimPreparer._prepare,
        preparer.ClaimPreparer._usable_devices,
        {},
    )

    def checked_once(self, claim):
        first_answers[id(claim)] = check(self, claim)
        return prepare(self, claim)

    patch.setattr(preparer.ClaimPreparer, "_prepare", checked_once)
    patch.setattr(preparer.ClaimPreparer, "_usable_devices", lambda _, claim: first_answers[id(claim)])


@pytest.mark.long
@pytest.mark.parametrize(
    ("take_out", "violation", "frequent"),
    [
        (forget_limits_with_the_config, "a limit that was promised is not in force", ()),
        (set_gpus_up_on_the_loop_that_lists_them, "a failed GPU is still", ()),
        (take_a_slice_for_written_before_it_is, "on offer through both APIs", ()),
        (
            check_health_only_before_the_lock,
            "handed out after it had failed",
            ("hang_a_gpu", "raise_an_xid"),
        ),
    ],
)
def test_the_machine_finds_a_safeguard_that_is_taken_out(monkeypatch, take_out, violation, frequent):
    take_out(monkeypatch)
    for seed in range(150):
        try:
            run_one(seed, frequent)
        except AssertionError as error:
            if violation in str(error):
                print(f"Seed {seed} found that {error}")
                return
    pytest.fail("no run found it")
