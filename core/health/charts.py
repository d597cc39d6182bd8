"""The charts of a node's cards: in force at once, and on disk soon after."""

import threading
from collections.abc import Callable, Mapping

from core.cards import Xid
from core.health.judging import after_reboot, struck
from core.health.reasons import withdrawals_of
from core.node.stock import Stock
from core.ports.cluster import Reporter
from core.ports.node import HealthFile
from core.problems import Code, Problem
from core.triggers import Trigger, Triggers
from core.verdicts import Chart, Verdict

_BLANK = Chart()
_DAMAGED = Problem(
    Code.STATE_DAMAGED,
    "The file of health verdicts was damaged and has been set aside, so a faulty card may be offered again",
    "Look for Xids in the node's kernel log, and cordon any card that has had one",
)


class Charts:
    """Any thread may amend them, and one saves them."""

    def __init__(
        self, node_name: str, file: HealthFile, stock: Stock, reporter: Reporter, triggers: Triggers
    ) -> None:
        self._triggers = triggers
        self._node_name = node_name
        self._file = file
        self._stock = stock
        self._reporter = reporter
        self._lock = threading.Lock()
        self._stored: Mapping[str, Chart] = {}
        self.by_uuid: Mapping[str, Chart] = {}
        """Replaced whole. A card with nothing to note has no entry."""
        self._presumed: Mapping[Xid, Verdict] = {}

    def load(self, boot_id: str) -> None:
        """Once the stock has loaded its names."""
        if (stored := self._file.load()) is None:
            self._reporter.warn_node(_DAMAGED)
        self._stored = stored or {}
        self.by_uuid = {uuid: after_reboot(chart, boot_id) for uuid, chart in self._stored.items()}
        self._enforce()

    def of(self, uuid: str) -> Chart:
        return self.by_uuid.get(uuid, _BLANK)

    def amend(self, uuid: str, change: Callable[[Chart], Chart]) -> None:
        with self._lock:
            if (chart := change(self.of(uuid))) != self.of(uuid):
                charts = {**self.by_uuid, uuid: chart}
                self.by_uuid = {uuid: chart for uuid, chart in charts.items() if chart != _BLANK}
                self._enforce()
                self._triggers.fire(Trigger.HEALTH)

    def presume(self, xid: Xid, verdict: Verdict | None) -> None:
        """Put a verdict in force until this is called again with None. It stands if the agent dies first."""
        with self._lock:
            others = {other: its for other, its in self._presumed.items() if other != xid}
            self._presumed = others | ({xid: verdict} if verdict else {})
            self._enforce()
            self._triggers.fire(Trigger.HEALTH)

    def save(self) -> None:
        """Apart from `amend`, so that a full or slow disk keeps no faulty card on offer."""
        with self._lock:
            charts = self._in_force()
        if charts != self._stored:
            self._file.save(charts)
            self._stored = charts

    def _in_force(self) -> dict[str, Chart]:
        charts = dict(self.by_uuid)
        for xid, verdict in self._presumed.items():
            charts[xid.uuid] = struck(charts.get(xid.uuid, _BLANK), verdict)
        return charts

    def _enforce(self) -> None:
        self._stock.withdraw(
            [
                withdrawal
                for uuid, chart in self._in_force().items()
                for withdrawal in withdrawals_of(chart, uuid, self._stock.name_of(uuid), self._node_name)
            ]
        )
