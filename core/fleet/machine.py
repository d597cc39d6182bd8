"""The doctor's checks of the machine that it runs on. They ask what a prepare would, and change nothing."""

from collections.abc import Callable, Iterator
from functools import partial

from core.cards import Survey, dotted
from core.fleet.checks.reported import gravity
from core.fleet.findings import Finding, Outcome, Verdict, failure, judged, skipped, unknown, warning
from core.node.injection import applies_cdi, cdi_fault
from core.node.inventory import name_cards, take_inventory
from core.ports.gpus import Gpus
from core.problems import Code, GpudraError, Problem
from core.records import KnownCards
from core.runtime import Runtime


def examine_machine(
    gpus: Gpus, ask_runtime: Callable[[], Runtime], in_file: Problem | None
) -> dict[str, Verdict]:
    """`in_file` is what is wrong with containerd's config file, which counts only if no runtime answers."""
    return {**_examine_gpus(gpus), "cdi": _check_cdi(ask_runtime, in_file)}


def _check_cdi(ask_runtime: Callable[[], Runtime], in_file: Problem | None) -> Verdict:
    try:
        runtime = ask_runtime()
    except GpudraError as error:
        return judged(
            "The runtime could not be asked", [failure(in_file) if in_file else unknown(error.problem)]
        )
    if fault := cdi_fault(runtime):
        # Through NVIDIA's runtime the device-plugin API works all the same.
        finding = warning(fault) if any(runtime.handlers.values()) else failure(fault)
        return judged(f"{runtime} would not apply gpudra's CDI specs, which DRA needs", [finding])
    if applies_cdi(runtime):
        return judged(f"{runtime} has CDI on, and reads gpudra's specs")
    return Verdict(Outcome.UNKNOWN, f"{runtime} does not say whether it has CDI")


def _examine_gpus(gpus: Gpus) -> dict[str, Verdict]:
    try:
        survey = gpus.survey()
    except GpudraError as error:
        untried = skipped("Needs a working driver")
        card = "an" if gpus.any_installed() else "no"
        driver = judged(
            f"NVML does not answer, and {card} NVIDIA card is on the bus", [failure(error.problem)]
        )
        return {"driver": driver, "cards": untried, "files": untried}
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
    # That one is about this process's privileges, which need not be the agent's.
    warnings = (warning(it) for it in survey.warnings if it.code is not Code.GPUS_NOT_ISOLATED)
    verb = "Cannot find all" if findings else "Found"
    return judged(f"{verb} the libraries and device nodes that containers need", findings, warnings)


def _attempt(ask: Callable[[], object]) -> Iterator[Finding]:
    try:
        ask()
    except GpudraError as error:
        yield failure(error.problem)
