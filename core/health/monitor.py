"""Watches a node's cards: hears their Xids, takes their vitals, and follows the operator's orders."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from core.cards import Vitals, Xid
from core.health.charts import Charts
from core.health.judging import Moment, after_calm, condemned, examined, obeying, struck, without_harmless
from core.health.xids import LEFT_TO_THE_DRIVER, OFF_THE_BUS, HealthRules
from core.node.ledger import Ledger
from core.node.news import warn_of_new
from core.node.stock import Stock
from core.ports.clock import Clock
from core.ports.cluster import NodeView, Reporter
from core.ports.gpus import Gpus
from core.problems import Code, GpudraError, Problem, Unreachable
from core.verdicts import Chart, Harm, Orders


class Monitor:
    """`listen`, `examine` and `obey` each have a thread, so that a slow card delays no Xid or order."""

    def __init__(
        self,
        rules: HealthRules,
        boot_id: str,
        charts: Charts,
        stock: Stock,
        ledger: Ledger,
        gpus: Gpus,
        node: NodeView,
        reporter: Reporter,
        clock: Clock,
    ) -> None:
        self._rules = rules
        self._boot_id = boot_id
        self._charts = charts
        self._stock = stock
        self._ledger = ledger
        self._gpus = gpus
        self._node = node
        self._reporter = reporter
        self._clock = clock
        self._vitals: dict[str, tuple[str | None, Vitals]] = {}
        """By UUID, the last that were taken, and the driver's epoch then."""
        self._fit_since: dict[str, float] = {}
        self._let_go: frozenset[str] = frozenset()
        self._cordoned: frozenset[str] = frozenset()
        self.heard: Counter[tuple[str, int]] = Counter()
        """By UUID and Xid, harmless ones too."""
        self.problems: tuple[Problem, ...] = ()
        """Flags and orders that have no effect."""

    @property
    def any_trouble(self) -> bool:
        """A chart alone is none: it also notes an order carried out, or a card that has been replaced."""
        return bool(self._stock.inventory.withdrawals)

    def recover(self) -> None:
        """Before the first survey, which would otherwise keep open a card that is due for a reset."""
        self._charts.load(self._boot_id)
        self._keep_away(frozenset(uuid for uuid, it in self._charts.by_uuid.items() if self._rests(uuid, it)))
        self._complain(self._rules.warnings)

    def listen(self, timeout_seconds: float) -> Sequence[Xid]:
        """Returns the Xids that count, or may. Call `examine` soon after any."""
        xids = self._gpus.xids(timeout_seconds)
        self.heard = self.heard + Counter((xid.uuid, xid.number) for xid in xids)
        for xid in (harmful := [xid for xid in xids if self._counts(xid)]):
            self._condemn(xid)
        return [xid for xid in xids if xid in harmful or xid.number in LEFT_TO_THE_DRIVER]

    def examine(self) -> None:
        """Passes and lifts verdicts, and leaves the cards that are due for a reset free to have one."""
        with suppress(Unreachable):  # First too, since a card that has just failed may be slow to answer.
            self._charts.save()
        inventory = self._stock.inventory
        faulty = {card.uuid: card for _, card in inventory.faulty if card.uuid}
        for uuid in (uuid for uuid, card in faulty.items() if not card.is_opening):
            self._charts.amend(uuid, lambda chart: condemned(chart, self._now().verdict(Harm.SILENT)))
            self._fit_since.pop(uuid, None)
        resting = {uuid for uuid in faulty if self._rests(uuid, self._charts.of(uuid))}
        self._keep_away(self._let_go - faulty.keys() | resting)
        # To open a closed card may take minutes, for which one that is due to be closed must not wait.
        for uuid in sorted((gpu.card.uuid for gpu in inventory.gpus), key=lambda uuid: uuid in self._let_go):
            self._keep_away(self._let_go | {uuid} if self._examine(uuid) else self._let_go - {uuid})
        self._charts.save()

    def obey(self) -> None:
        orders = self._node.orders()
        for uuid in self._stock.uuids():
            self._obey(uuid, orders.get(self._stock.name_of(uuid), Orders()))
        unknown = [
            name for name, it in orders.items() if it.cordon is not None and not self._stock.uuid_of(name)
        ]
        self._complain([*self._rules.warnings, *map(_no_such_card, unknown if self._stock.uuids() else ())])

    def _obey(self, uuid: str, orders: Orders) -> None:
        self._charts.amend(uuid, lambda chart: obeying(chart, orders))

    def _counts(self, xid: Xid) -> bool:
        return self._rules.counts(xid.number, self._last_vitals(xid.uuid).needs_reset is not None)

    def _condemn(self, xid: Xid) -> None:
        slices, worst = self._slices_hit(xid), self._last_vitals(xid.uuid)
        verdict = replace(self._now().verdict(Harm.XID), xid=xid.number, slices=slices, worst=worst)
        self._charts.amend(xid.uuid, lambda chart: struck(chart, verdict))

    def _last_vitals(self, uuid: str) -> Vitals:
        """Those of another epoch may be from before a reset, which would then pass for a later one."""
        epoch, vitals = self._vitals.get(uuid, (None, Vitals()))
        return vitals if epoch == self._epoch() else Vitals()

    def _slices_hit(self, xid: Xid) -> range | None:
        """All of them, unless it is known which."""
        if xid.instance_id is not None and xid.number != OFF_THE_BUS:
            with suppress(GpudraError):
                partitions = self._gpus.partitions(xid.uuid)
                return next(
                    (it.placement.span for it in partitions if it.instance_id == xid.instance_id), None
                )
        return None

    def _examine(self, uuid: str) -> bool:
        """Returns whether the card should be let go of."""
        before = after = self._charts.of(uuid)
        # To ask a card is to open it, which could spoil an operator's reset.
        if before.cordon is None and (vitals := self._take_vitals(uuid)):
            after = examined(without_harmless(before, vitals, self._rules), vitals, self._now())
        if after.is_unfit or before.is_unfit:
            self._fit_since.pop(uuid, None)
        if after.failures and not after.is_unfit:
            now = self._clock.seconds()
            after = after_calm(after, now - self._fit_since.setdefault(uuid, now))
        if uuid in self._let_go and not self._rests(uuid, after):
            self._keep_away(self._let_go - {uuid})  # Its Xids must be heard before a pod can have it.
        # After an Xid that has come meanwhile, these vitals prove nothing.
        self._charts.amend(uuid, lambda chart: after if chart == before else chart)
        return self._rests(uuid, after)

    def _take_vitals(self, uuid: str) -> Vitals | None:
        epoch = self._epoch()
        try:
            vitals = self._gpus.vitals(uuid)
        except GpudraError:
            self._stock.look_again()  # It is for the survey to say whether the card is lost.
            return None
        if not self._rules.enabled:
            vitals = replace(vitals, needs_reset=False, remap_failed=False)
        if not vitals.persistent:
            # Merely to let go of such a card may turn its counts back, so they say nothing of a reset.
            vitals = replace(vitals, odometer=None, uncorrected_errors=None)
        self._vitals[uuid] = epoch, vitals
        return vitals

    def _rests(self, uuid: str, chart: Chart) -> bool:
        """A cordoned card stays attached while it has a holder's settings, which it might forget."""
        if any(it.slices is None and it.harm is not Harm.SILENT for it in chart.verdicts):
            return True
        return chart.cordon is not None and not any(hold.changes for _, hold in self._ledger.holds_on(uuid))

    def _keep_away(self, uuids: frozenset[str]) -> None:
        cordoned = frozenset(uuid for uuid in uuids if self._charts.of(uuid).cordon is not None)
        if (uuids, cordoned) != (self._let_go, self._cordoned):
            self._gpus.let_go(uuids, undisturbed=cordoned)
            returning, self._let_go, self._cordoned = self._let_go - uuids, uuids, cordoned
            if returning:
                self._stock.look_again()

    def _epoch(self) -> str | None:
        driver = self._stock.inventory.driver
        return driver.epoch if driver else None

    def _now(self) -> Moment:
        driver = self._stock.inventory.driver
        return Moment(self._boot_id, driver.version if driver else None)

    def _complain(self, problems: Sequence[Problem]) -> None:
        before, self.problems = self.problems, tuple(problems)
        warn_of_new(self._reporter, problems, before)


def _no_such_card(name: str) -> Problem:
    cause = f"The Node's annotations cordon {name}, which is not one of its cards"
    return Problem(Code.DEVICE_UNKNOWN, cause, "Use a name that `gpudra status` shows, such as gpu-0")
