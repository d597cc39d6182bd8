"""Tests of hung calls need a short deadline, which a sound card's first survey may miss on a busy machine."""

from dataclasses import replace

from adapters.nvml.errors import Deadlines


def surveyed_gpus(host, deadlines):
    """Return an adapter whose deadline for cards was the shipped one until it had found them."""
    in_force = replace(deadlines, card_seconds=Deadlines().card_seconds)
    gpus = host.gpus(deadlines=in_force)
    gpus.survey()
    object.__setattr__(in_force, "card_seconds", deadlines.card_seconds)
    return gpus
