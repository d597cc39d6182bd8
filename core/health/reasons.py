"""A card's chart as its readers meet it: each reason in words, and as a device taint."""

from collections.abc import Iterator

from core.devices import Taint
from core.health.judging import probation_seconds
from core.health.xids import OFF_THE_BUS, describe_xid
from core.node.inventory import Withdrawal
from core.problems import Code, Problem
from core.verdicts import Chart, Harm, Verdict

_LONGEST_REASON = 200


def withdrawals_of(chart: Chart, uuid: str, device: str, node: str) -> Iterator[Withdrawal]:
    """The survey reports a silent card itself."""
    card = f"{node} {device}"
    for verdict in (verdict for verdict in chart.verdicts if verdict.harm is not Harm.SILENT):
        yield Withdrawal(uuid, _problem(verdict, device, card), _taint(verdict), verdict.slices)
    if chart.cordon is not None:
        cause = f"{device} is cordoned: {chart.cordon[:_LONGEST_REASON].rstrip('.') or 'no reason was given'}"
        problem = Problem(Code.GPU_CORDONED, cause, f"When it is ready, run `gpudra uncordon {card}`")
        yield Withdrawal(uuid, problem, Taint("gpudra.dev/cordoned"))
        if chart.cordon_restored:
            cause = f"The Node was created anew without the cordon of {device}, which stays in force"
            remedy = f"Run `gpudra cordon {card}` to confirm it, or `gpudra uncordon {card}`"
            yield Withdrawal(uuid, Problem(Code.CORDON_RESTORED, cause, remedy), Taint("gpudra.dev/cordoned"))
    if chart.held_back:
        minutes = probation_seconds(chart) // 60
        cause = (
            f"{device} has failed {chart.failures} times, so it must stay well for {minutes} min before use"
        )
        problem = Problem(Code.GPU_FLAPPING, cause, f"Have it checked, or run `gpudra clear {card}`")
        yield Withdrawal(uuid, problem, Taint("gpudra.dev/flapping"))


def _problem(verdict: Verdict, device: str, card: str) -> Problem:
    by_hand = f"if it stays withdrawn after that, run `gpudra clear {card}`"
    reset = f"End its pods, then reset it with `nvidia-smi -r` or reboot; {by_hand}"
    if verdict.harm is Harm.WORN_OUT:
        return Problem(Code.GPU_WORN_OUT, f"{device} has run out of spare memory rows", "Replace the card")
    if verdict.xid is None:
        return Problem(Code.GPU_NEEDS_RESET, f"The driver asks for {device} to be reset", reset)
    cause = f"{device} reported {describe_xid(verdict.xid)}"
    if slices := verdict.slices:
        remedy = f"Run `gpudra cordon {card}`, end its pods, reset it and uncordon it; {by_hand}"
        return Problem(Code.GPU_XID, f"{cause} in the partition at slice {slices.start}", remedy)
    return Problem(Code.GPU_XID, cause, "Reboot the node" if verdict.xid == OFF_THE_BUS else reset)


def _taint(verdict: Verdict) -> Taint:
    if verdict.xid is not None:
        return Taint("gpu.nvidia.com/xid", str(verdict.xid))
    return Taint("gpudra.dev/worn-out" if verdict.harm is Harm.WORN_OUT else "gpudra.dev/needs-reset")
