"""What NVIDIA's plugin can hand to every GPU container of a node, besides its cards."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Extras:
    gds: bool = False
    gdrcopy: bool = False
    mofed: bool = False
    imex_channels: tuple[int, ...] = ()
    imex_required: bool = False
