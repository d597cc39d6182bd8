"""Keeps one sound child process holding the healthy cards.

A hung call cannot be cancelled, a loaded library outlives a driver upgrade, and NVML cannot close one card.
The cure for all three is a successor: a new process that attaches the healthy cards before the current one
ends, so that they are never without a client. Faulty cards are retried only in a successor, which is thrown
away if they are still faulty. A card that has been let go of is visited by a process that ends at once.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from typing import TypeVar

from adapters.nvml.census import Census
from adapters.nvml.device import Device
from adapters.nvml.errors import Hung, Interrupted
from adapters.nvml.installation import Installation, InstalledDriver
from adapters.nvml.launcher import Launcher
from adapters.nvml.quarantine import Quarantine
from adapters.nvml.session import Session
from core.cards import FaultyCard, Survey
from core.problems import DriverUnavailable, GpudraError, GpuLost

# Nearly every failed attempt puts a card in quarantine, so this is far more than any machine needs.
_MOST_ATTEMPTS = 64

_log = logging.getLogger(__name__)
_Result = TypeVar("_Result")


class Supervisor:
    def __init__(
        self, driver: InstalledDriver, launcher: Launcher, census: Census, quarantine: Quarantine
    ) -> None:
        self._driver = driver
        self._launcher = launcher
        self._census = census
        self._quarantine = quarantine
        self._surveying = threading.Lock()
        self._current: Session | None = None
        self._make_do_until = 0.0

    def survey(self) -> Survey:
        with self._surveying:
            try:
                return self._survey()
            except DriverUnavailable:
                self._replace(None)
                raise

    def on_card(self, uuid: str, operation: Callable[[Device], _Result]) -> _Result:
        """Waits for a survey only if the current process fails it, and then repeats the operation once."""
        if held := self._find(uuid):
            try:
                return self._watch(*held, operation)
            except Hung:
                raise
            except (Interrupted, DriverUnavailable) as error:
                _log.info("%s; trying again", error.problem.cause)
        if self._census.resting_index(uuid) is None:
            self.survey()
        if held := self._find(uuid):
            return self._watch(*held, operation)
        return self._visit(uuid, operation)

    def let_go(self, uuids: Collection[str]) -> None:
        if frozenset(uuids) == self._census.unwanted:
            return
        with self._surveying:
            more, self._census.unwanted = set(uuids) - self._census.unwanted, frozenset(uuids)
        if more and self._current:
            with suppress(GpudraError):  # Without a driver nothing is held.
                self.survey()

    def close(self) -> None:
        with self._surveying:
            self._replace(None)
            self._launcher.close()

    def _find(self, uuid: str) -> tuple[Session, Device] | None:
        session = self._current
        if not session or not session.child.alive:
            return None
        self._quarantine.refuse(uuid)
        device = session.device(uuid)
        return (session, device) if device else None

    def _visit(self, uuid: str, operation: Callable[[Device], _Result]) -> _Result:
        self._quarantine.refuse(uuid)
        if (index := self._census.resting_index(uuid)) is not None:
            with self._surveying:
                session = self._launcher.start(self._driver.inspect())
            try:
                self._census.examine(session, index, new=True)
                if device := session.device(uuid):
                    return self._watch(session, device, operation)
                self._quarantine.refuse(uuid)
            finally:
                session.child.end()
        raise GpuLost(f"The driver knows no GPU {uuid}")

    def _watch(self, session: Session, device: Device, operation: Callable[[Device], _Result]) -> _Result:
        try:
            return operation(device)
        except (GpuLost, Hung) as error:
            self._quarantine.admit(session, device.index, error)
            raise

    def _survey(self) -> Survey:
        installation, now = self._driver.inspect(), time.monotonic()
        self._census.note(installation)
        for _ in range(_MOST_ATTEMPTS):
            retry = self._quarantine.due(now)
            if self._current and self._will_do(self._current, installation, retry):
                survey = self._ask_current(self._current)
            else:
                successor = self._start_successor(installation)
                survey = self._ask_successor(successor, retry) if successor else None
            if survey:
                return survey
        raise DriverUnavailable(f"NVML failed in {_MOST_ATTEMPTS} processes in a row")

    def _will_do(self, session: Session, installation: Installation, retry: set[int]) -> bool:
        if self._making_do():
            return _can_carry_on(session, installation)
        return not retry and not session.spoiled and session.installation == installation

    def _making_do(self) -> bool:
        return time.monotonic() < self._make_do_until

    def _ask_current(self, session: Session) -> Survey | None:
        try:
            session.refresh()
            findings = self._census.take(session, retry=set(), new=False)
        except Interrupted as error:
            _log.warning("%s; replacing the NVML process", error.problem.cause)
            if self._making_do():
                self._replace(None)
            return None
        except DriverUnavailable:
            self._replace(None)
            self._census.start_afresh()
            return None
        return self._census.report(session, findings) if self._making_do() or not session.spoiled else None

    def _start_successor(self, installation: Installation) -> Session | None:
        """If NVML will not start again, as when it trips over a hung card, the current process stays on."""
        try:
            return self._launcher.start(installation)
        except DriverUnavailable as error:
            if not self._current or not _can_carry_on(self._current, installation):
                raise
            _log.warning("%s; keeping the present NVML process", error.problem.cause)
            self._make_do_until = time.monotonic() + self._quarantine.longest_wait_seconds
            return None

    def _ask_successor(self, session: Session, retry: set[int]) -> Survey | None:
        with ExitStack() as unless_adopted, suppress(Interrupted):
            unless_adopted.callback(session.child.end)
            findings = self._census.take(session, retry, new=True)
            if not session.spoiled:
                unless_adopted.pop_all()
                self._replace(session)
                self._quarantine.keep_only({card.index for card in findings if isinstance(card, FaultyCard)})
                return self._census.report(session, findings)
        return None

    def _replace(self, successor: Session | None) -> None:
        retired, self._current, self._make_do_until = self._current, successor, 0.0
        if not (retired and retired.child.alive and successor):
            self._census.end_epoch()
        if retired:
            retired.child.end()


def _can_carry_on(session: Session, installation: Installation) -> bool:
    return session.count > 0 and session.child.alive and session.installation.same_driver(installation)
