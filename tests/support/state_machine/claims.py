"""A scheduler and a kubelet that do their worst with claims."""

from functools import partial

from adapters.k8s.api import CLAIM
from core.errors import GpudraError
from tests.support.state_machine.base import Wish, World
from tests.support.state_machine.judge import Use
from tests.support.state_machine.terms import ASKS, GPU_CHOICES, SHARE_MIB, claim_config
from tests.support.state_machine.troubles import DISK_OUTAGES


class Claims(World):
    def __init__(self, seed):
        super().__init__(seed)
        self._ended, self._offered_before = [], {}

    def claim(self):
        self._claim(1, "new")

    def claim_awkwardly(self):
        self._claim(self.chance.randint(1, 2), self.chance.choice(["new", "new", "admin", "stale", "reused"]))

    def prepare_again(self):
        """As the kubelet does after a refusal, a reboot, or a call that took too long."""
        wishes = [wish for wish in self.wishes if not wish.is_ending]
        if wishes := [wish for wish in wishes if not wish.devices] * 3 + wishes:
            self._prepare(self.chance.choice(wishes))

    def unprepare(self):
        if self.wishes:
            self.end(self.chance.choice(self.wishes))

    def forget_a_claim(self):
        """The claim is deleted, and the kubelet never unprepares it."""
        if wishes := [wish for wish in self.wishes if not wish.prepares and not wish.is_ending]:
            wish = self.chance.choice(wishes)
            self.note("forget", wish.ref)
            self.rig.api.delete(CLAIM, wish.ref.name, wish.ref.namespace)
            self.wishes.remove(wish)
            self.forgotten.append(wish)

    def try_what_is_on_offer(self):
        """Once the node has come to rest, even on a bad disk or config, a free device can be prepared."""
        self.calm_down(but=DISK_OUTAGES)
        taken = self.faults | {use.gpu for wish in self.wishes + self.forgotten for use in wish.uses}
        free = [it for it in self.in_slices() if Use.of(it.name, shared=False).gpu not in taken]
        for gpu in sorted({it.name[4] for it in free}):
            wish = self._allocate([self.chance.choice([it for it in free if it.name[4] == gpu])], None, "new")
            refusals = self._prepare(wish)
            assert wish.devices, f"{wish.uses} is on offer, and cannot be prepared: {refusals}"
            self._require_promises_kept()
            self.end(wish)
            self.seen["offer tried"] += 1

    def end(self, wish):
        self.note("unprepare", wish.ref)
        wish.devices, wish.is_ending = None, True
        self.rig.runner.call(partial(self._call_unprepare, wish))

    def _call_unprepare(self, wish):
        failures = self.troubles.failures
        self.rig.unprepare(wish.ref)
        if wish in self.wishes:
            self.wishes.remove(wish)
            self.rig.api.patch(CLAIM, wish.ref.name, wish.ref.namespace, {"status": {"allocation": None}})
            if self.troubles.failures != failures:
                # Its files may outlast it, and the next agent then holds its devices until the sweep.
                self.forgotten.append(wish)
            elif not wish.prepares:
                self._ended.append(wish.ref)
                assert wish.ref.uid not in self.rig.specs()

    def _claim(self, count, manner):
        """At times the scheduler pays no heed to who has a device, or acts on what was published long ago."""
        self._offered_before |= {it.name: it for it in self.in_slices()}
        pool, devices = self._offered_before.values() if manner == "stale" else self.in_slices(), []
        if self.chance.random() < 0.7:
            whole = {use.gpu for use in self.uses() if not (use.shared or use.partition)}
            pool = [it for it in pool if int(it.name[4]) not in whole]
        for gpu in sorted(set(self.chance.sample(GPU_CHOICES, count))):
            if on_gpu := [it for it in pool if it.name[4] == str(gpu)]:
                # The whole GPU is published last.
                devices.append(on_gpu[-1] if self.chance.random() < 0.25 else self.chance.choice(on_gpu))
        if devices:
            if self.chance.random() < 0.2:
                self.troubles.arm()
            is_plain = "replicas" in devices[0].attributes and self.chance.random() < 0.5
            self._prepare(self._allocate(devices, None if is_plain else self.chance.choice(ASKS), manner))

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
        if manner == "reused" and self._ended:
            status, ref = self.rig.api.get(CLAIM, ref.name, ref.namespace)["status"], self._ended.pop()
            self.rig.api.patch(CLAIM, ref.name, ref.namespace, {"status": status})
        self.note("allocate", ref, *(it.name for it in devices), ask, manner)
        self.wishes.append(wish := Wish(ref, uses))
        return wish

    def _prepare(self, wish):
        """Return a list that the refusal is put in, if there is one."""
        self.note("prepare", wish.ref)
        self.rig.runner.call(partial(self._call_prepare, wish, refusals := []))
        return refusals

    def _call_prepare(self, wish, refusals):
        failures, was_troubled = self.troubles.failures, set(self.faults)
        disturbances = [use.disturbances for use in wish.uses]
        wish.prepares += 1
        try:
            devices = self.rig.prepare(wish.ref)
        except GpudraError as refusal:
            self.note("refused", wish.ref, refusal)
            refusals.append(refusal)
            return
        finally:
            wish.prepares -= 1
            for use in wish.uses:
                use.divisions |= self.divisions[use.gpu]
        self.note("prepared", wish.ref)
        for use in wish.uses:
            assert use.doomed_by not in self.xids.values(), f"{use} was handed out after it had failed"
        if not wish.is_ending:
            assert wish.devices in (None, devices), "a repeat gave another answer"
            wish.devices = devices
            for use, before in zip(wish.uses, disturbances, strict=True):
                is_hindered = self.troubles.failures != failures or use.gpu in was_troubled | self.faults
                use.tuned = self.strict or not is_hindered
                use.is_disturbed &= use.disturbances != before
            self.judge_anew()

    def _follow_xids(self):
        """A prepare that has written nothing by the time that the agent hears of an Xid must fail."""
        super()._follow_xids()
        if heard := {gpu for gpu, xid in self.xids.items() if xid.is_heard}:
            on_disk = self.rig.checkpoint_directory().names()
            for wish in (wish for wish in self.wishes if f"{wish.ref.uid}.json" not in on_disk):
                for use in (use for use in wish.uses if use.gpu in heard and not wish.devices):
                    use.doomed_by = self.xids[use.gpu]
