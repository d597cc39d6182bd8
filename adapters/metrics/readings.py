"""Reads a node's cards for a scrape, all at once, so that one that hangs costs only its own figures."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace

from core.cards import Usage
from core.report import CardReport, Reading

# Prometheus gives a scrape up after 10 s by default, and a card has 15 s to answer.
_WAIT_SECONDS = 2


class CardReadings:
    """Any thread may read. A card that has not answered one scrape is not asked again by the next."""

    def __init__(self, read_card: Callable[[CardReport], Reading]) -> None:
        self._read_card = read_card
        self._lock = threading.Lock()
        self._asked: dict[str, Future[Reading]] = {}
        self._last: dict[str, Reading] = {}

    def read(self, cards: Sequence[CardReport]) -> list[Reading]:
        """A card that is late has no usage, and the holders and Xids of its last reading."""
        answers = [self._ask(card) for card in cards]
        wait(answers, _WAIT_SECONDS)
        return [
            answer.result() if answer.done() else replace(self._last.get(card.name, Reading()), usage=Usage())
            for card, answer in zip(cards, answers, strict=True)
        ]

    def _ask(self, card: CardReport) -> Future[Reading]:
        with self._lock:
            if not (answer := self._asked.get(card.name)) or answer.done():
                answer = Future()
                # An executor's thread would hold up the agent's exit.
                threading.Thread(target=self._answer, args=(card, answer), name="scrape", daemon=True).start()
                self._asked[card.name] = answer
            return answer

    def _answer(self, card: CardReport, answer: Future[Reading]) -> None:
        try:
            reading = self._last[card.name] = self._read_card(card)
        except Exception as error:
            answer.set_exception(error)
        else:
            answer.set_result(reading)
