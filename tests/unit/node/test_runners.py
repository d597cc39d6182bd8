"""The rules by which a table of loops is run, on threads and by steps."""

import threading
from itertools import pairwise

import pytest

from core.concurrency import NamedLocks, Trigger, Triggers
from core.errors import Code, Unreachable
from gpudra.runner.loop import GpuLoop, Loop
from gpudra.runner.stepped import SteppedRunner
from gpudra.runner.threaded import ThreadedRunner
from gpudra.runtime import VirtualClock
from tests.support.cluster import wait_for


class Stepped:
    def __init__(self, seed=None):
        self.clock, self.triggers, self.steps = VirtualClock(), Triggers(), []
        self.runner = SteppedRunner(self.clock, self.triggers, seed)
        self._start = self.clock.seconds()

    def note(self, name=None):
        return lambda *gpu: self.steps.append(name or gpu[0] if name or gpu else self.now)

    @property
    def now(self):
        return self.clock.seconds() - self._start

    def run(self, *table, seconds=0):
        self.runner.start(table)
        self.runner.settle()
        for _ in range(seconds * 8):
            self.clock.advance(1 / 8)
            self.runner.settle()
        return self.steps


@pytest.fixture
def stepped():
    return Stepped()


def test_a_loop_runs_at_the_start_and_then_at_its_interval(stepped):
    assert stepped.run(Loop("a", stepped.note(), interval=2), seconds=5) == [0, 2, 4]


def test_a_burst_of_triggers_costs_one_step_after_the_delay(stepped):
    stepped.run(Loop("a", stepped.note(), triggers={Trigger.CLAIMS}, delay_seconds=1))
    for trigger in Trigger.CLAIMS, Trigger.CLAIMS, Trigger.NODE:
        stepped.triggers.fire(trigger)
    assert stepped.run(seconds=5) == [0, 1]


def test_a_trigger_during_a_step_is_not_lost(stepped):
    def step():
        stepped.steps.append("step")
        if len(stepped.steps) == 1:
            stepped.triggers.fire(Trigger.NODE)

    assert stepped.run(Loop("a", step, triggers={Trigger.NODE})) == ["step", "step"]


def test_a_failure_is_retried_ever_more_slowly_up_to_a_limit_and_logged_once(stepped, caplog):
    def fail():
        stepped.steps.append(stepped.now)
        raise Unreachable(Code.API_UNREACHABLE, "It is down", "Wait")

    pauses = [b - a for a, b in pairwise(stepped.run(Loop("ask", fail, interval=600), seconds=90))]
    assert pauses[:6] == sorted(pauses[:6])
    assert pauses[0] <= 0.25
    assert all(11 <= pause <= 15 for pause in pauses[6:])
    assert [it.getMessage() for it in caplog.records] == [
        "Cannot ask, and will keep trying. ApiUnreachable: It is down. Wait."
    ]


def test_later_rows_wait_for_a_first_step_but_not_for_ever(stepped):
    hang = Loop("a", lambda: stepped.runner.stall(until=lambda: False), start_wait_seconds=3)
    assert stepped.run(hang, Loop("b", stepped.note()), seconds=5) == [3]


def test_a_gpu_that_appears_gets_a_loop_of_its_own(stepped):
    gpus = {"GPU-a": "gpu-0"}
    stepped.run(GpuLoop("examine {}", lambda: gpus, stepped.note(), lambda _: None))
    gpus["GPU-b"] = "gpu-1"
    stepped.triggers.fire(Trigger.INVENTORY)
    assert stepped.run() == ["GPU-a", "GPU-b"]
    assert [task.loop.name for task in stepped.runner.tasks] == ["examine gpu-0", "examine gpu-1"]


def test_a_step_waits_for_a_stalled_ones_lock_while_the_others_go_on(stepped):
    locks, freed = NamedLocks(), []

    def locking(name):
        with locks.hold(["card"]):
            stepped.runner.stall(until=lambda: bool(freed))
            stepped.steps.append(name)

    table = Loop("a", lambda: locking("a")), Loop("b", lambda: locking("b")), Loop("c", stepped.note("c"))
    assert stepped.run(*table) == ["c"]
    freed.append(True)
    assert stepped.run() == ["c", "a", "b"]


def test_a_seed_decides_the_order_of_steps():
    def order(seed):
        stepped = Stepped(seed)
        return "".join(stepped.run(*(Loop(name, stepped.note(name)) for name in "abcdef")))

    assert order(None) == "abcdef"
    assert order(1) == order(1) != order(2)


def test_a_bug_fails_a_stepped_run(stepped):
    with pytest.raises(ZeroDivisionError):
        stepped.run(Loop("a", lambda: 1 / 0))


def test_loops_that_wake_each_other_for_ever_fail_a_stepped_run(stepped):
    with pytest.raises(RuntimeError, match="keep waking each other: a"):
        stepped.run(Loop("a", lambda: stepped.triggers.fire(Trigger.NODE), triggers={Trigger.NODE}))


def test_on_threads_a_hung_loop_and_a_bug_hold_up_no_other():
    triggers, freed, steps = Triggers(), threading.Event(), []
    runner = ThreadedRunner(triggers, stop_wait_seconds=0)
    working = Loop("work", lambda: steps.append(None), triggers={Trigger.NODE}, start_wait_seconds=60)
    runner.start([Loop("hang", freed.wait), Loop("fail", lambda: 1 / 0), working])
    try:
        triggers.fire(Trigger.NODE)
        wait_for(lambda: len(steps) == 2, "the trigger's step", interval=0.01)
        hung, failing, _ = runner.tasks
        assert wait_for(lambda: failing.problem, "the bug", interval=0.01).code is Code.INTERNAL_ERROR
        assert wait_for(lambda: hung.is_stalled(0), "the hang", interval=0.01)
    finally:
        runner.stop()
        freed.set()


def test_a_loop_that_is_always_overdue_does_not_spin(stepped):
    assert len(stepped.run(Loop("a", stepped.note(), interval=lambda: -1), seconds=1)) == 9
