"""Finds what a container loses of its grants on the way in.

The kubelet puts a pod's own variables and mounts after a device plugin's, and the later ones win. The runtime
applies CDI specs after both, so those win, except over a mount whose path is spelt differently.
"""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from core.mps import client_edits
from core.pods import ContainerSpec
from core.problems import Code, Problem

VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
_MPS_PATHS = frozenset(mount.path for mount in client_edits("", "").mounts)


@dataclass(frozen=True)
class Given:
    """What one resource or one claim gives a container."""

    source: str
    """Such as nvidia.com/gpu, or "claim ml/train"."""
    env: Mapping[str, str] = field(default_factory=dict)
    """The variables that only the kubelet sets."""
    mount_paths: frozenset[str] = frozenset()
    """The mounts that the kubelet makes."""
    by_cdi: bool = False
    mps_daemons: frozenset[str] = frozenset()

    @property
    def can_be_lost(self) -> bool:
        return bool(self.mps_daemons) or not self.by_cdi


def overrides(container: ContainerSpec, given: Sequence[Given]) -> Iterator[Problem]:
    for each in given:
        yield from _own_variables(container, each)
        yield from _own_mounts(container, each)
    for first, second in combinations(given, 2):
        if _clash_in_device_list(first, second) or _clash_in_device_list(second, first):
            yield _overridden(
                f"Container {container.name} has {first.source} and {second.source}, which both set "
                f"{VISIBLE_DEVICES}, so NVIDIA's runtime does not add the GPUs of both",
                "Ask for one of them in each container, or set deviceListStrategy to cdi-cri",
            )
    if len({daemon for each in given for daemon in each.mps_daemons}) > 1:
        sources = " and ".join(each.source for each in given if each.mps_daemons)
        yield _overridden(
            f"Container {container.name} has several MPS daemons from {sources}, and only one can be mounted "
            f"at {' and '.join(sorted(_MPS_PATHS))}",
            "Give each container the devices of one daemon",
        )


def _own_variables(container: ContainerSpec, given: Given) -> Iterator[Problem]:
    for name, value in given.env.items():
        if container.env.get(name, value) != value:
            yield _overridden(
                f"Container {container.name} sets {name} itself, in place of the value from {given.source}",
                f"Remove {name} from the container's env",
            )


def _own_mounts(container: ContainerSpec, given: Given) -> Iterator[Problem]:
    for spelt in container.mount_paths:
        path = posixpath.normpath("/" + spelt.lstrip("/"))
        is_of_mps = bool(given.mps_daemons) and path in _MPS_PATHS
        if path in given.mount_paths or (is_of_mps and spelt != path):
            what = "what it shares with its MPS daemon" if is_of_mps else f"what {given.source} mounts there"
            otherwise = (
                f"write its path as {path}"
                if path not in given.mount_paths
                else "set deviceListStrategy to cdi-cri, under which gpudra's mount wins"
            )
            yield _overridden(
                f"Container {container.name} mounts a volume at {spelt}, which hides {what}",
                f"Remove that volumeMount, or {otherwise}",
            )


def _clash_in_device_list(listing: Given, other: Given) -> bool:
    """Every CDI spec of ours sets the variable too, to `void`."""
    return VISIBLE_DEVICES in listing.env and (other.by_cdi or VISIBLE_DEVICES in other.env)


def _overridden(cause: str, remedy: str) -> Problem:
    return Problem(Code.GRANT_OVERRIDDEN, cause, remedy)
