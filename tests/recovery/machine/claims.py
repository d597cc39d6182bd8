"""A scheduler and a kubelet that do their worst with claims."""

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from adapters.k8s.api import CLAIM
from core.problems import Code, GpudraError
from tests.recovery.machine.judge import Use
from tests.recovery.machine.terms import (
    ASKS,
    SHARE_MIB,
    claim_config,
)
from tests.recovery.machine.troubles import TROUBLES
from tests.recovery.machine.world import CARD, PICKS, Wish, World, one_of

TRIES = st.tuples(TROUBLES, TROUBLES)
UNSUITABLE = (Code.SHARING_CONFLICT, Code.SHARING_UNSUPPORTED, Code.TIME_SLICE_UNSUPPORTED)


class Claims(World):
    @rule(card=CARD, pick=PICKS, ask=ASKS, tries=TRIES)
    def prepare_a_claim(self, card, pick, ask, tries):
        self._claim([(card, pick)], ask, "new", tries)

    @rule(card=CARD, pick=PICKS, ask=ASKS, tries=TRIES, trouble=TROUBLES)
    def run_a_short_claim(self, card, pick, ask, tries, trouble):
        if self._claim([(card, pick)], ask, "new", tries):
            self.unprepare(-1, trouble)

    @rule(
        picks=st.lists(st.tuples(CARD, PICKS), min_size=1, max_size=2, unique_by=lambda it: it[0]),
        ask=ASKS,
        manner=st.sampled_from(["new", "new", "admin", "stale", "reused"]),
        tries=TRIES,
    )
    def prepare_an_awkward_claim(self, picks, ask, manner, tries):
        self._claim(picks, ask, manner, tries)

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
    @rule(pick=PICKS, how=st.sampled_from(["damage", "damage", "forget"]), trouble=TROUBLES)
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

    def _claim(self, picks, ask, manner, tries):
        """The scheduler pays no heed to who has the device, and may act on what was published long ago."""
        offered = self.rig.offered()
        self.offered_before |= offered
        pool = self.offered_before if manner == "stale" else offered
        on_card = {card: [it for it in pool.values() if it.name[4] == str(card)] for card, _ in picks}
        # The whole card is published last.
        devices = [
            one_of(on_card[card][::-1], pick * (pick % 4 > 0)) for card, pick in picks if on_card[card]
        ]
        if not devices:
            return False
        self.wishes.append(wish := self._allocate(devices, ask, manner))
        for trouble in tries:
            refusal = self._prepare(wish, trouble)
            if refusal and manner not in ("stale", "admin") and self._is_unhindered(wish):
                assert refusal.problem.code in UNSUITABLE, f"refused for no reason: {refusal}"
            self._judge()
        return True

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
