"""How `status` draws a card: a row for itself, and one for each partition or share of its memory."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from rich.text import Text

from core.config import Sharing
from gpudra.cli.output import joined, styled
from gpudra.cli.status_report import Report
from gpudra.text import counted, first_few

_BAR_WIDTH = 8
_HOLDERS_SHOWN = 2
_RULES_SHOWN = 2
_GIB = 1024**3
_HELD, _FREE, _CLOSED = "#-."
_IN_UNICODE = str.maketrans("#-.", "█░·")


@dataclass(frozen=True)
class Row:
    cells: tuple[str, str, str, str]
    """Name, product, memory and count."""
    bar: str
    notes: Sequence[Text | str]

    def drawn(self, widths: Sequence[int]) -> Text:
        name, product, memory, count = zip(self.cells, widths, strict=True)
        description = f"  {str.ljust(*name)}  {str.ljust(*product)}  {str.rjust(*memory)}  "
        glyphs = _IN_UNICODE if sys.stdout.encoding.lower().startswith("utf") else {}
        runs = ("".join(run) for _, run in groupby(self.bar.ljust(_BAR_WIDTH)))
        bar = (styled(run.translate(glyphs), "cyan" if _HELD in run else "dim") for run in runs)
        notes = (part for note in self.notes if note for part in ("  ", note))
        return joined(description, *bar, f" {str.rjust(*count)}", *notes)


def rows_of(gpu: Report) -> Iterator[Row]:
    product = (gpu["productName"] or "unknown").removeprefix("NVIDIA ")
    # A card that could be partitioned on demand may also be held whole.
    in_parts = bool(gpu["partitions"]) or (gpu["onDemand"] and not gpu["held"])
    bar, count = (_layout(gpu), "MIG") if in_parts else (_bar(gpu), _count(gpu))
    shares = list(_shares(gpu))
    holders = [holder for holder in gpu["holders"] if not (shares and holder["memoryBytes"])]
    yield Row(
        (gpu["name"], product, _size(gpu["memoryBytes"]), count),
        bar,
        (_health(gpu), _taints(gpu), holder_names(holders)),
    )
    yield from shares
    for part in gpu["partitions"]:
        cells = "", f"  {part['profile']}", _size(part["memoryBytes"]), _count(part)
        bar = " " * _span(part, gpu).start + _bar(part, len(_span(part, gpu)))
        yield Row(cells, bar, (_health(part), _taints(part), holder_names(part["holders"])))


def holder_names(holders: list[Report]) -> str:
    names = [f"{name}{_manner(holder)}" for holder in holders for name in _names_of(holder)]
    return first_few(list(dict.fromkeys(names)), _HOLDERS_SHOWN) if names else ""


def _names_of(holder: Report) -> list[str]:
    return [*holder["pods"], *(f"group {name}" for name in holder["podGroups"])] or [
        f"claim {holder['claim']}"
    ]


def _manner(holder: Report) -> str:
    """Under the device-plugin API the resource goes without saying."""
    if holder["adminAccess"]:
        return " (admin)"
    return f" ({holder['resource']})" if holder["claim"] and holder["resource"] else ""


def _taints(device: Report) -> Text | str:
    def described(taint: Report) -> str:
        first, *others = taint["devices"]
        which = counted(1 + len(others), "device") if others else first
        where = "" if which == device["name"] else f" on {which}"
        return f"{taint['effect']} by rule {taint['rule']}{where}"

    phrases = list(map(described, device["taints"]))
    return styled(first_few(phrases, _RULES_SHOWN), "yellow") if phrases else ""


def _shares(gpu: Report) -> Iterator[Row]:
    """Side by side, though a share has no place in the card's memory."""
    taken = 0
    for holder in (it for it in gpu["holders"] if it["memoryBytes"] and _is_by_memory(gpu)):
        start = min(taken * _BAR_WIDTH // gpu["memoryBytes"], _BAR_WIDTH - 1)
        taken += holder["memoryBytes"]
        length = max(min(taken * _BAR_WIDTH // gpu["memoryBytes"], _BAR_WIDTH) - start, 1)
        cells = "", "  share", _size(holder["memoryBytes"]), ""
        yield Row(cells, " " * start + _HELD * length, (holder_names([holder]),))


def _layout(gpu: Report) -> str:
    """Each partition lies on its own memory slices."""
    open_to_claims = gpu["onDemand"] and gpu["offered"] and gpu["held"] is not None and not gpu["tainted"]
    cells = [_FREE if open_to_claims else _CLOSED] * _BAR_WIDTH
    for part in gpu["partitions"]:
        span = _span(part, gpu)
        cells[span.start : span.stop] = _bar(part, len(span))
    return "".join(cells)


def _span(part: Report, gpu: Report) -> range:
    slices = gpu["memorySlices"] or _BAR_WIDTH
    start, stop = (
        min(end * _BAR_WIDTH // slices, _BAR_WIDTH) for end in (part["start"], part["start"] + part["size"])
    )
    return range(start, stop)


def _bar(device: Report, width: int = _BAR_WIDTH) -> str:
    """Only an empty device looks empty, and only a full one full, as far as the width allows."""
    held, total = _amounts(device)
    filled = min(max(held * width // max(total, 1), min(held, 1)), width)
    return _HELD * filled + (_FREE if device["free"] else _CLOSED) * (width - filled)


def _count(device: Report) -> str:
    held, total = _amounts(device)
    figures = (round(held / _GIB), _size(total)) if _is_by_memory(device) else (held, total)
    under_mps = " MPS" * (device["sharing"] == Sharing.MPS.value)
    return f"{'?' if device['held'] is None else figures[0]}/{figures[1]}{under_mps}"


def _amounts(device: Report) -> tuple[int, int]:
    """Held and in all: bytes if it is shared by memory, and else replicas."""
    if _is_by_memory(device):
        return sum(holder["memoryBytes"] or 0 for holder in device["holders"]), device["memoryBytes"]
    return device["held"] or 0, device["replicas"]


def _is_by_memory(device: Report) -> bool:
    return bool(device["sharing"] == Sharing.MEMORY.value and device["memoryBytes"])


def _size(size_bytes: int | None) -> str:
    if not size_bytes:
        return ""
    return f"{round(size_bytes / _GIB)}Gi" if size_bytes >= _GIB else f"{size_bytes // 1024**2}Mi"


def _health(device: Report) -> Text:
    if device["problem"]:
        return styled(device["problem"]["code"], "red")
    if not device["offered"]:
        return styled("not offered", "dim")
    # A partition is heard with its card, whose row says so.
    return styled("ok", "green") if device.get("monitored", True) else styled("ok, unmonitored", "yellow")
