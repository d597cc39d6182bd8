"""Renders the advice on pods to move, which `explain` and `simulate` share."""

from collections.abc import Iterator
from typing import Any

from rich.text import Text

from core.planning.moves import MoveAdvice
from core.scheduling.trial_fleet import PodPlacement
from core.text import counted
from gpudra.views.terminal import hanging, joined


def advice_json(advice: MoveAdvice) -> dict[str, Any]:
    return {
        "node": advice.placement.node,
        "smallest": advice.is_smallest,
        "moves": [
            {
                "pod": move.pod.name,
                "from": move.pod.placement.node,
                "to": move.to.node,
                "toDevices": _devices(move.to),
                "hasController": move.pod.has_controller,
                "inGang": move.pod.in_gang,
            }
            for move in advice.moves
        ],
    }


def advice_lines(subject: str, advice: dict[str, Any]) -> Iterator[Text]:
    """Yield the text of `advice_json`. `subject` is the waiting pod, as it begins a sentence."""
    title, *moves = advice_sentences(subject, advice)
    yield from hanging("", title)
    yield from (joined(f"  {move}") for move in moves)


def advice_sentences(subject: str, advice: dict[str, Any]) -> Iterator[str]:
    """Yield where the pod would fit, and then each move."""
    moves = advice["moves"]
    fewest = "" if advice["smallest"] else ", the fewest that a limited search found"
    yield f"{subject} would fit on {advice['node']} after moving {counted(len(moves), 'pod')}{fewest}:"
    for move in moves:
        where = move["to"]
        if where == move["from"] and move["toDevices"]:
            where = f"{', '.join(move['toDevices'])} of the same node"
        by_hand = "" if move["hasController"] else ". It has no controller, so it must be created again"
        in_gang = ". It is one of a group of pods, so its whole job may restart" if move["inGang"] else ""
        yield f"{move['pod']} fits on {where}{by_hand}{in_gang}."


def _devices(placement: PodPlacement) -> list[str]:
    return [device.device for devices in placement.claims.values() for device in devices]
