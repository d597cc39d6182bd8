"""The whole machine: beside the claims, classic pods and all that may happen to a node."""

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from adapters.fake_gpu.state import Settings
from core.units import Assignment
from tests.recovery.machine.claims import Claims
from tests.recovery.machine.judge import Use
from tests.recovery.machine.terms import (
    BLANK,
    CARVED,
    HAND_MADE,
    TERMS,
    TUNED,
    config_of,
)
from tests.recovery.machine.troubles import TROUBLES
from tests.recovery.machine.world import CARD, PICKS, Pod, one_of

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


class Node(Claims):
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

    def _use(self, unit):
        uuid, _, replica = unit.partition("::")
        for index, card in enumerate(self.rig.machine.state().cards):
            places = {it.uuid: (it.placement.profile.id, it.placement.start) for it in card.mig_instances}
            if uuid == card.hardware.uuid or uuid in places:
                divisions = {self.terms[index].division} if not self.is_shaken else {"mps", "timeSlicing"}
                return Use(index, places.get(uuid), bool(replica), divisions=divisions)
        raise AssertionError(f"{unit} was advertised, and does not exist")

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
