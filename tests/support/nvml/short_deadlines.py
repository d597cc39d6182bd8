"""Tests of hung calls need a short deadline, which a sound GPU's first survey may miss on a busy machine."""

from dataclasses import replace

from adapters.nvml.errors import Deadlines


def surveyed_gpus(host, deadlines):
    """Return an adapter whose deadline for GPUs was the shipped one until it had found them."""
    in_force = replace(deadlines, gpu_seconds=Deadlines().gpu_seconds)
    gpus = host.gpus(deadlines=in_force)
    gpus.discover()
    object.__setattr__(in_force, "gpu_seconds", deadlines.gpu_seconds)
    return gpus
