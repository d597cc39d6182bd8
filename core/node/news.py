"""A problem that lasts is told when it begins, not each time that a loop finds it."""

from collections.abc import Collection, Iterable

from core.ports.cluster import Reporter
from core.problems import Problem


def warn_of_new(reporter: Reporter, now: Iterable[Problem], before: Collection[Problem]) -> None:
    for problem in now:
        if problem not in before:
            reporter.warn_node(problem)
