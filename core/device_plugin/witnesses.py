"""What the kubelet and the API server say of a node's GPU pods, in one pass over its cards."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from core.claims import Claim
from core.devices import card_name_of
from core.ports.cluster import GpuPod, NodeView
from core.ports.kubelet import Assignments
from core.problems import GpudraError, Unreachable
from core.units import Assignment


class Witnesses:
    """Each is asked only if needed, and once it has answered, not again."""

    def __init__(self, kubelet: Assignments, node: NodeView) -> None:
        self._kubelet = kubelet
        self._node = node

    @cached_property
    def assignments(self) -> Sequence[Assignment] | None:
        with suppress(Unreachable):
            return self._kubelet.assignments()
        return None

    @cached_property
    def pods(self) -> Sequence[GpuPod]:
        return self._node.gpu_pods()

    @cached_property
    def claims(self) -> Sequence[Claim]:
        return self._node.claims()

    @cached_property
    def claims_if_known(self) -> Sequence[Claim]:
        with suppress(GpudraError):
            return self.claims
        return ()

    @cached_property
    def claimed_cards(self) -> set[str]:
        return {card_name_of(it.device) for claim in self.claims for it in claim.devices}
