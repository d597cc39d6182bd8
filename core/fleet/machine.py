"""The doctor's checks of the machine that it runs on. They ask what a prepare would, and change nothing."""

from collections.abc import Callable, Iterator
from functools import partial

from core.cards import Survey, dotted
from core.fleet.checks.reported import gravity
from core.fleet.findings import Finding, Verdict, failure, judged, skipped
from core.node.inventory import name_cards, take_inventory
from core.ports.gpus import Gpus
from core.problems import GpudraError, Problem
from core.records import KnownCards

CdiProblem = Callable[[str], Problem | None]
"""What is wrong with the runtime's config, supposing that the runtime has this version."""


def examine_machine(gpus: Gpus, cdi_problem: CdiProblem) -> dict[str, Verdict]:
    return {**_examine_gpus(gpus), "cdi": _check_cdi(cdi_problem)}


def _check_cdi(cdi_problem: CdiProblem) -> Verdict:
    """Only the cluster knows which runtime is in use, so both defaults are tried."""
    if problem := cdi_problem("containerd://2.0"):
        return judged("containerd's config turns CDI off", [failure(problem)])
    if cdi_problem("containerd://1.7"):
        return skipped("containerd's config does not set enable_cdi: it is off in 1.7, and on from 2.0")
    return judged("No containerd config turns CDI off")


def _examine_gpus(gpus: Gpus) -> dict[str, Verdict]:
    try:
        survey = gpus.survey()
    except GpudraError as error:
        unknown = skipped("Needs a working driver")
        card = "an" if gpus.any_installed() else "no"
        driver = judged(
            f"NVML does not answer, and {card} NVIDIA card is on the bus", [failure(error.problem)]
        )
        return {"driver": driver, "cards": unknown, "files": unknown}
    version, cuda = survey.driver.version or "unknown", dotted(survey.driver.cuda_version) or "unknown"
    driver = judged(f"NVML answers: driver {version}, CUDA {cuda}")
    return {"driver": driver, "cards": _check_cards(survey), "files": _check_files(gpus, survey)}


def _check_cards(survey: Survey) -> Verdict:
    inventory = take_inventory(survey, KnownCards(names=name_cards(survey.cards, {})))
    findings = (Finding(gravity(problem, stops_service=True), problem) for problem in inventory.problems)
    return judged(f"{len(inventory.offered)} of {len(survey.cards) + len(survey.faulty)} healthy", findings)


def _check_files(gpus: Gpus, survey: Survey) -> Verdict:
    asks = [
        partial(gpus.driver_edits, survey.driver),
        *(partial(gpus.card_edits, card) for card in survey.cards),
    ]
    findings = [finding for ask in asks for finding in _attempt(ask)]
    verb = "Cannot find all" if findings else "Found"
    return judged(f"{verb} the libraries and device nodes that containers need", findings)


def _attempt(ask: Callable[[], object]) -> Iterator[Finding]:
    try:
        ask()
    except GpudraError as error:
        yield failure(error.problem)
