"""Claims come and go while the agent crashes around each side effect, calls fail and the machine reboots."""

import itertools
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from adapters.fake_gpu.layout import CardSpec
from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.state import Settings
from core.cards import ComputeMode, TimeSlice
from core.claims import Ref
from core.problems import Code, GpuCallFailed, GpudraError, Unreachable
from tests.rig import CARD_WRITES, DISK_WRITES, Rig, time_slicing

CARDS = [CardSpec(MODELS["t4"]), CardSpec(MODELS["t4"], persistence_mode=False), CardSpec(MODELS["p4"])]
P4 = 2
BY_HAND = Settings(TimeSlice.MEDIUM, ComputeMode.EXCLUSIVE_PROCESS)

troubles = st.none() | st.tuples(
    st.sampled_from(["crash", "fault"]), st.sampled_from(["before", "after"]), st.integers(0, 6)
)


class Crash(BaseException):
    """Like SIGKILL, it is caught by nothing in the agent."""


@dataclass(eq=False)
class Wish:
    ref: Ref
    cards: list[int]
    interval: str | None
    admin: bool
    devices: list | None = None
    """Set while the kubelet takes the claim to be prepared."""
    tuned: bool = False
    """Its last prepare met no fault, so a warning cannot have stood in for its time slice."""


class Node(RuleBasedStateMachine):
    @initialize(strict=st.booleans())
    def boot(self, strict):
        self.rig, self.strict = Rig(CARDS, strict_tuning=strict), strict
        self.rig.machine.set_time_slice("0", BY_HAND.time_slice)
        self.rig.machine.set_compute_mode("0", BY_HAND.compute_mode)
        self.rig.start()
        self.original = BY_HAND
        self.wishes = []

    @rule(
        cards=st.lists(st.integers(0, 2), min_size=1, unique=True),
        interval=st.sampled_from(["Long", "Short", "Default", None]),
        admin=st.sampled_from([False, False, False, True]),
        trouble=troubles,
    )
    def prepare_a_new_claim(self, cards, interval, admin, trouble):
        config = [time_slicing(interval)] if interval else []
        ref = self.rig.claim(*(f"gpu-{card}" for card in cards), config=config, admin=admin)
        self.wishes.append(Wish(ref, cards, interval, admin))
        self._prepare(self.wishes[-1], trouble)

    @precondition(lambda self: self.wishes)
    @rule(pick=st.integers(0, 9), trouble=troubles)
    def prepare_again(self, pick, trouble):
        self._prepare(self.wishes[pick % len(self.wishes)], trouble)

    @precondition(lambda self: self.wishes)
    @rule(pick=st.integers(0, 9), trouble=troubles)
    def unprepare(self, pick, trouble):
        wish = self.wishes[pick % len(self.wishes)]
        wish.devices = None
        with self._meeting(trouble):
            self.rig.unprepare(wish.ref)
            self.wishes.remove(wish)
            assert wish.ref.uid not in self.rig.specs()

    @rule(trouble=troubles)
    def restart_the_agent(self, trouble):
        with self._meeting(trouble):
            self.rig.start()
        self.rig.start()

    @rule()
    def reboot(self):
        self.rig.reboot()
        self.original = Settings()
        assert (self.rig.records(), self.rig.specs()) == ([], [])
        for wish in self.wishes:
            wish.devices = None

    @invariant()
    def no_card_is_held_twice(self):
        held = [card for wish in self.wishes if wish.devices and not wish.admin for card in wish.cards]
        assert len(held) == len(set(held))

    @invariant()
    def a_prepared_claim_has_what_it_was_promised(self):
        for wish in (wish for wish in self.wishes if wish.devices):
            assert self.rig.uuids_given(wish.ref, wish.devices) == list(
                map(self.rig.uuid, sorted(wish.cards))
            )
            if wish.interval and wish.tuned and not wish.admin:
                for card in wish.cards:
                    wanted = Settings(TimeSlice("Default" if card == P4 else wish.interval))
                    assert self.rig.machine.card(str(card)).settings == wanted

    def teardown(self):
        if not hasattr(self, "rig"):
            return
        for wish in self.wishes:
            self.rig.unprepare(wish.ref)
        self.rig.reconcile()
        assert (self.rig.records(), self.rig.specs()) == ([], [])
        assert [card.settings for card in self.rig.machine.state().cards] == [
            self.original,
            *[Settings()] * 2,
        ]

    def _prepare(self, wish, trouble):
        with self._meeting(trouble):
            wish.devices = self.rig.prepare(wish.ref)
            wish.tuned = self.strict or trouble is None
        contested = any(set(other.cards) & set(wish.cards) for other in self.wishes if other is not wish)
        impossible = self.strict and P4 in wish.cards and wish.interval in ("Long", "Short")
        assert wish.devices or trouble or contested or impossible, "a claim was refused for no reason"

    @contextmanager
    def _meeting(self, trouble):
        """The numbered side effect fails, or the agent dies at it and another starts."""
        kind, moment, number = trouble or (None, "before", None)
        effects = itertools.count()

        def strike(call, _):
            if call in CARD_WRITES + DISK_WRITES and next(effects) == number:
                if kind == "crash":
                    raise Crash
                if call in CARD_WRITES:
                    raise GpuCallFailed("It timed out")
                if moment == "before":  # A file is replaced whole or not at all.
                    raise Unreachable(Code.DISK_FAILED, "The disk is full", "Free some space")

        setattr(self.rig, moment, strike)
        try:
            with suppress(GpudraError):
                yield
        except Crash:
            self.rig.mend()
            self.rig.start()
        finally:
            self.rig.mend()


TestNode = Node.TestCase
TestNode.settings = settings(max_examples=60, stateful_step_count=20)
