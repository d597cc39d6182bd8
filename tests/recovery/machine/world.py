"""One node, and all that its kubelet has been promised."""

import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant

from core.agent.sweeper import LOOK_EVERY_SECONDS
from core.claims import Ref
from core.devices import Feature
from core.units import Assignment, Grant
from tests.recovery.machine import judge
from tests.recovery.machine.judge import Use
from tests.recovery.machine.terms import (
    BLANK,
    BY_HAND,
    CARDS,
    CARVED,
    TERMS,
    TUNED,
    Terms,
    config_of,
)
from tests.recovery.machine.troubles import meeting
from tests.rig import Rig

PICKS = st.integers(0, 29)
CARD = st.sampled_from([*range(len(CARDS)), CARVED, BLANK, BLANK])


@dataclass(eq=False)
class Wish:
    ref: Ref
    uses: list[Use]
    devices: list | None = None
    """Set while the kubelet takes the claim to be prepared."""
    was_unprepared: bool = False


@dataclass(eq=False)
class Pod:
    assignment: Assignment
    use: Use
    grant: Grant


def one_of(things, pick):
    return things[pick % len(things)]


class World(RuleBasedStateMachine):
    seen: ClassVar = Counter()
    """Over all runs: steps, and each mode and trouble that was met."""

    @initialize(strict=st.booleans(), has_shares=st.booleans(), terms=st.tuples(*TERMS))
    def boot(self, strict, has_shares, terms):
        self.rig, self.strict, self.terms = Rig(CARDS, strict_tuning=strict), strict, list(terms)
        if not has_shares:
            self.rig.features -= {Feature.CONSUMABLE_CAPACITY}
        self._set_by_hand(BY_HAND)
        self.untouched = judge.traces(self.rig)
        self.wishes, self.ended, self.forgotten, self.pods = [], [], [], []
        self.offered_before, self.faults, self.is_shaken = {}, set(), False
        self.rig.configure(config_of(terms)).start()

    @invariant()
    def each_holder_has_what_it_was_promised_and_no_device_is_held_twice(self):
        self.seen["steps"] += 1
        self._judge()

    def teardown(self):
        """With all claims and pods gone, nothing is left."""
        if hasattr(self, "rig") and not sys.exception():
            self._mend_cards()
            for wish in self.wishes:
                self.rig.unprepare(wish.ref)
            self.rig.assigned = []
            self.rig.configure(config_of([Terms("dra")] * len(CARDS)))
            self._require_nothing_left()
            if self.rig.records():  # An earlier boot's, which could not be deleted when the agent started.
                self.rig.start()
                self._require_nothing_left()
            assert self.rig.records() == []

    def _judge(self):
        state, daemons = self.rig.machine.state(), self.rig.mps.running()
        holders = [(it, it.use, judge.view_of(it.grant.mounts, it.grant.env)) for it in self.pods]
        for wish in (wish for wish in self.wishes if wish.devices):
            for use, device in zip(wish.uses, wish.devices, strict=True):
                view = judge.view_through_cdi(self.rig, wish.ref.uid, device.cdi_id)
                # An observer does not keep a partition alive after the claim that it was made for.
                if not (use.admin and use.partition):
                    holders.append((wish, use, view))
        for owner, use, view in holders:
            mode = judge.require_promise(state, daemons, use, view)
            self.seen[f"{mode}{' by Allocate' if isinstance(owner, Pod) else ''}"] += 1
            if use.partition:
                self.seen[
                    f"{'MPS in ' * bool(view.daemon)}{'made' if use.card == BLANK else 'carved'} partition"
                ] += 1
        judge.require_apart(state, holders)

    def _require_nothing_left(self):
        for _ in range(3):
            self._pass_time()
        left = [it for it, due in zip(judge.traces(self.rig), self.untouched, strict=True) if it != due]
        assert not left, left

    def _let_time_pass(self, trouble):
        with self._meeting(trouble) as struck:
            self._pass_time()
        if struck:
            self._pass_time()
        self.is_shaken = False

    def _pass_time(self):
        self.rig.clock.advance(LOOK_EVERY_SECONDS)
        self.rig.graph.sweeper().sweep()
        self.rig.reconcile()

    def _come_up(self, trouble):
        with self._meeting(trouble) as struck:
            self.rig.start()
        if struck:
            self._pass_time()

    def _set_by_hand(self, settings):
        self.rig.machine.set_time_slice(str(TUNED), settings.time_slice)
        self.rig.machine.set_compute_mode(str(TUNED), settings.compute_mode)

    def _mend_cards(self):
        for card in self.faults:
            self.rig.machine.mend(str(card))
        self.faults, self.is_shaken = set(), True

    @contextmanager
    def _meeting(self, trouble):
        struck = []
        try:
            with meeting(self.rig, trouble) as struck:
                yield struck
        finally:
            if struck:
                self.is_shaken = True
                self.seen[trouble.kind] += 1
                self.seen[f"{trouble.kind} {trouble.moment} {struck[0]}"] += 1
