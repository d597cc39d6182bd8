"""A kubelet and a scheduler that do their worst to one agent, on a machine where anything may fail."""

import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from adapters.fake_gpu.state import Settings
from adapters.k8s.api import CLAIM
from core.agent.sweeper import LOOK_EVERY_SECONDS
from core.claims import Ref
from core.devices import Feature
from core.problems import Code, GpudraError
from core.units import Assignment, Grant
from tests.recovery.machine import judge
from tests.recovery.machine.judge import Use
from tests.recovery.machine.terms import (
    ASKS,
    BLANK,
    BY_HAND,
    CARDS,
    CARVED,
    HAND_MADE,
    SHARE_MIB,
    TERMS,
    TUNED,
    Terms,
    claim_config,
    config_of,
)
from tests.recovery.machine.troubles import TROUBLES, meeting
from tests.rig import Rig

PICKS = st.integers(0, 29)
CARD = st.sampled_from([*range(len(CARDS)), CARVED, BLANK, BLANK])
LASTING_FAULTS = [
    *(
        (card, f"destroy-{what}-instance", "in-use")
        for card in (CARVED, BLANK)
        for what in ("gpu", "compute")
    ),
    *((card, "create-compute-instance", "error") for card in (CARVED, BLANK)),
    *((card, call, "error") for card in (TUNED, BLANK) for call in ("set-time-slice", "set-compute-mode")),
    (BLANK, "set-mig-mode", "in-use"),
]
UNSUITABLE = (Code.SHARING_CONFLICT, Code.SHARING_UNSUPPORTED, Code.TIME_SLICE_UNSUPPORTED)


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


class Node(RuleBasedStateMachine):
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

    # Claims

    @rule(
        picks=st.lists(st.tuples(CARD, PICKS), min_size=1, max_size=2, unique_by=lambda it: it[0]),
        ask=ASKS,
        manner=st.sampled_from([*["new"] * 5, "admin", "stale", "reused"]),
        trouble=TROUBLES,
    )
    def prepare_a_claim(self, picks, ask, manner, trouble):
        """The scheduler pays no heed to who has the device, and may act on what was published long ago."""
        offered = self.rig.offered()
        self.offered_before |= offered
        pool = self.offered_before if manner == "stale" else offered
        on_card = {card: [it for it in pool.values() if it.name[4] == str(card)] for card, _ in picks}
        # The whole card is published last.
        devices = [
            one_of(on_card[card][::-1], pick * (pick % 4 > 0)) for card, pick in picks if on_card[card]
        ]
        if devices:
            self.wishes.append(wish := self._allocate(devices, ask, manner))
            refusal = self._prepare(wish, trouble)
            if refusal and manner not in ("stale", "admin") and self._is_unhindered(wish):
                assert refusal.problem.code in UNSUITABLE, f"refused for no reason: {refusal}"

    @precondition(lambda self: self.wishes)
    @rule(pick=PICKS, trouble=TROUBLES)
    def prepare_again(self, pick, trouble):
        self._prepare(one_of(self.wishes, pick), trouble)

    @precondition(lambda self: self.wishes)
    @rule(pick=PICKS, trouble=TROUBLES)
    def unprepare(self, pick, trouble):
        wish = one_of(self.wishes, pick)
        wish.devices, wish.was_unprepared = None, True
        with self._meeting(trouble):
            self.rig.unprepare(wish.ref)
            self.wishes.remove(wish)
            self.ended.append(wish.ref)
            assert wish.ref.uid not in self.rig.specs()

    @precondition(lambda self: self.wishes)
    @rule(pick=PICKS, how=st.sampled_from(["forget", "damage"]), trouble=TROUBLES)
    def lose_track(self, pick, how, trouble):
        """The kubelet forgets a claim that has been deleted, or the disk loses a running one's record."""
        wish = one_of(self.wishes, pick)
        if how == "forget":
            self.rig.api.delete(CLAIM, wish.ref.name, wish.ref.namespace)
            self.wishes.remove(wish)
            self.forgotten.append(wish)
        elif wish.devices and not wish.was_unprepared:
            self.rig.journal_folder().write(f"{wish.ref.uid}.json", b'{"vers')
            self.seen["damaged record"] += 1
            self._come_up(trouble)

    # The device-plugin API

    @precondition(lambda self: self.rig.units or self.pods)
    @rule(pick=PICKS, ends=st.sampled_from([False, False, True]))
    def allocate_or_end_a_pod(self, pick, ends):
        taken = {pod.assignment.unit for pod in self.pods}
        free = [(name, it.id) for name, units in self.rig.units.items() for it in units if it.healthy]
        if self.pods and ends:
            self.pods.remove(one_of(self.pods, pick))
        elif free := [(resource, unit) for resource, unit in free if unit not in taken]:
            resource, unit = one_of(free, pick)
            grant = self.rig.graph.handout().allocate(resource, [unit])
            self.pods.append(
                Pod(Assignment("default", f"pod-{unit}", resource, unit), self._use(unit), grant)
            )
        self.rig.assigned = [pod.assignment for pod in self.pods]

    # The node

    @rule(card=CARD, terms=st.tuples(*TERMS), trouble=TROUBLES)
    def change_the_config(self, card, terms, trouble):
        self.offered_before |= self.rig.offered()
        self.terms[card] = terms[card]
        self.rig.configure(config_of(self.terms))
        self._let_time_pass(trouble)

    @rule(
        event=st.sampled_from(
            ["time", "time", "restart", "restart", "reboot", "new driver", "fault", "mend"]
        ),
        pick=PICKS,
        trouble=TROUBLES,
    )
    def something_happens(self, event, pick, trouble):
        self.seen[event] += 1
        if event == "time":
            self._let_time_pass(trouble)
        elif event == "restart":
            self._come_up(trouble)
        elif event == "reboot":
            self._reboot(trouble, carve_first=pick % 2)
        elif event == "new driver":
            self._replace_the_driver(pick, trouble)
        elif event == "fault":
            card, call, failure = one_of(LASTING_FAULTS, pick)
            self.rig.machine.fail(str(card), call, failure)
            self.faults.add(card)
        else:
            self._mend_cards()

    @invariant()
    def each_holder_has_what_it_was_promised_and_no_device_is_held_twice(self):
        self.seen["steps"] += 1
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

    def teardown(self):
        """With all claims and pods gone, nothing is left."""
        if hasattr(self, "rig") and not sys.exception():
            self._mend_cards()
            for wish in self.wishes:
                self.rig.unprepare(wish.ref)
            self.rig.assigned = []
            self.rig.configure(config_of([Terms("dra")] * len(CARDS)))
            for _ in range(4):
                self._pass_time()
            left = [
                (it, due) for it, due in zip(judge.traces(self.rig), self.untouched, strict=True) if it != due
            ]
            assert not left, left
            assert self.rig.start().records() == [], "an earlier boot's records outlast a start"

    def _allocate(self, devices, ask, manner):
        results, uses, admin = [], [], manner == "admin"
        for number, device in enumerate(devices):
            results.append(result := {"device": device.name, "request": f"gpu{number}"})
            if device.shareable:
                memory = f"{SHARE_MIB}Mi" if device.attributes["sharing"] == "memory" else "0"
                result |= {
                    "shareID": f"share-{number}",
                    "consumedCapacity": {"shares": "1", "memory": memory},
                }
            uses.append(Use.of(device.name, shared="replicas" in device.attributes, ask=ask, admin=admin))
        ref = self.rig.claim(*results, config=claim_config(ask), admin=admin)
        if not (manner == "reused" and self.ended):
            return Wish(ref, uses)
        status, old = self.rig.api.get(CLAIM, ref.name, ref.namespace)["status"], self.ended.pop()
        self.rig.api.patch(CLAIM, old.name, old.namespace, {"status": status})
        return Wish(old, uses, was_unprepared=True)

    def _use(self, unit):
        uuid, _, replica = unit.partition("::")
        for index, card in enumerate(self.rig.machine.state().cards):
            places = {it.uuid: (it.placement.profile.id, it.placement.start) for it in card.mig_instances}
            if uuid == card.hardware.uuid or uuid in places:
                divisions = {self.terms[index].division} if not self.is_shaken else {"mps", "timeSlicing"}
                return Use(index, places.get(uuid), bool(replica), divisions=divisions)
        raise AssertionError(f"{unit} was advertised, and does not exist")

    def _prepare(self, wish, trouble):
        """Returns the refusal, if there was one."""
        for use in wish.uses:
            use.divisions |= {self.terms[use.card].division}
        with self._meeting(trouble) as struck:
            try:
                devices = self.rig.prepare(wish.ref)
            except GpudraError as refusal:
                return refusal
            assert wish.devices in (None, devices), "a repeat gave another answer"
            wish.devices = devices
            for use in wish.uses:
                use.tuned = self.strict or not (struck or use.card in self.faults)
        return None

    def _is_unhindered(self, wish):
        others = [it.card for other in self.wishes + self.forgotten if other is not wish for it in other.uses]
        return not self.is_shaken and not {use.card for use in wish.uses} & {*others, *self.faults}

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

    def _reboot(self, trouble, carve_first):
        """Classic pods come back with the cards that they had, and nobody is asked."""
        self.rig.power_cycle()
        for wish in self.wishes:
            wish.devices = None
        self._mend_cards()
        self.untouched[TUNED] = Settings(), *self.untouched[TUNED][1:]
        if carve_first:
            self.rig.machine.partition(str(CARVED), HAND_MADE)
        self._come_up(trouble)
        self.rig.machine.partition(str(CARVED), HAND_MADE)
        self._pass_time()

    def _replace_the_driver(self, pick, trouble):
        self.rig.machine.unload_driver()
        self.rig.reconcile()
        if self.wishes:
            self.unprepare(pick, None)
        self.rig.machine.load_driver()
        self._mend_cards()
        self._set_by_hand(self.untouched[TUNED][0])
        self.rig.machine.partition(str(CARVED), HAND_MADE)
        self._let_time_pass(trouble)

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
