"""What a container of the device-plugin API is given, under each of NVIDIA's strategies."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from core.config import IdStrategy, ListStrategy, PluginOptions
from core.edits import ContainerEdits, Mount
from core.offering.offers import Offer
from core.units import Grant

RUNTIME_STRATEGIES = frozenset({ListStrategy.ENVVAR, ListStrategy.VOLUME_MOUNTS})
"""Those that only name the cards, for NVIDIA's container runtime to act on."""
CDI_STRATEGIES = frozenset(ListStrategy) - RUNTIME_STRATEGIES

_VISIBLE = "NVIDIA_VISIBLE_DEVICES"
_DEVICE_LIST_FOLDER = "/var/run/nvidia-container-devices"


@dataclass(frozen=True)
class Wiring:
    """All that handing out one card takes, made ready before the kubelet asks."""

    offer: Offer
    options: PluginOptions
    """Those that it was made for. They hold until it is made again, even if the config has changed."""
    cdi_id: str = ""
    direct: ContainerEdits = field(default_factory=ContainerEdits)
    """Edits that the kubelet is to make itself."""
    imex_channels: tuple[int, ...] = ()
    """These are the configured channels that exist."""
    index_matches_nvml: bool = True
    """If not, NVIDIA's runtime would take the index for another card."""


def grant(cards: Sequence[Wiring], options: PluginOptions) -> Grant:
    strategies = options.list_strategies
    by_index = options.id_strategy is IdStrategy.INDEX and all(card.index_matches_nvml for card in cards)
    channels = list(dict.fromkeys(str(channel) for card in cards for channel in card.imex_channels))
    names = [card.offer.device.index if by_index else str(card.offer.device.uuid) for card in cards]
    cdi_ids = tuple(card.cdi_id for card in cards)
    mounts = [mount for card in cards for mount in card.direct.mounts]
    env = dict(entry.partition("=")[::2] for card in cards for entry in card.direct.env)
    env[_VISIBLE], annotations = "void", {}
    if ListStrategy.ENVVAR in strategies:
        env[_VISIBLE] = ",".join(names)
        if channels:
            env["NVIDIA_IMEX_CHANNELS"] = ",".join(channels)
    if ListStrategy.VOLUME_MOUNTS in strategies:
        env[_VISIBLE] = _DEVICE_LIST_FOLDER
        entries = *names, *(f"imex/{channel}" for channel in channels)
        mounts += [Mount(f"{_DEVICE_LIST_FOLDER}/{entry}", "/dev/null") for entry in entries]
    if ListStrategy.CDI_ANNOTATIONS in strategies:
        # The key must differ between two resources of one container.
        unique = hashlib.sha256(repr(cdi_ids).encode()).hexdigest()[:16]
        annotations[f"{options.cdi_annotation_prefix}gpudra_{unique}"] = ",".join(cdi_ids)
    return Grant(
        env,
        tuple(dict.fromkeys(mounts)),
        tuple(dict.fromkeys(node for card in cards for node in card.direct.device_nodes)),
        annotations,
        cdi_ids if ListStrategy.CDI_CRI in strategies else (),
    )
