"""Lets go of the driver while the GPU Operator replaces it or repartitions the cards.

The Operator sends its own components away by rewriting their labels. The agent stays, so that pods can end.
"""

from collections.abc import Mapping

from core.node.stock import Stock
from core.ports.cluster import NodeView
from core.ports.gpus import Gpus
from core.ports.mps import MpsDaemons
from core.problems import Code, Problem

_DEPLOY_LABELS = "nvidia.com/gpu.deploy."
# A label whose value was not `true` keeps that value in front of this.
_PAUSED = "paused-for-"
# Before 0.13 the MIG manager could leave this one paused for good. Nothing pauses it alone.
_NEVER_RESTORED = f"{_DEPLOY_LABELS}nvsm"


def pause_reason(labels: Mapping[str, str]) -> str | None:
    """Return the first label by which the Operator has paused the node's GPU clients, as key=value."""
    keys = sorted(key for key in labels if key.startswith(_DEPLOY_LABELS) and key != _NEVER_RESTORED)
    return next((f"{key}={labels[key]}" for key in keys if _PAUSED in labels[key]), None)


class DriverPause:
    """For one thread."""

    def __init__(self, node: NodeView, stock: Stock, gpus: Gpus, mps: MpsDaemons) -> None:
        self._node = node
        self._stock = stock
        self._gpus = gpus
        self._mps = mps
        self._paused = False
        self.is_closing = False
        """Whether something still has the driver open, so that `follow` should be called again soon."""

    def follow(self) -> None:
        """Pause or resume, as the Node's labels say."""
        if reason := pause_reason(self._node.labels()):
            self._pause(f"The GPU Operator has paused this node's GPU clients ({reason})")
        elif self._paused:
            self._gpus.resume()
            self._stock.resume()
            self._paused = self.is_closing = False

    def _pause(self, asked: str) -> None:
        if not self._paused:
            self._paused = self.is_closing = True
            self._stock.pause(_closing(asked))  # No device may be on offer once the driver is closed.
        self.is_closing = not self._gpus.pause() or bool(self._mps.daemons())
        self._stock.pause(_closing(asked) if self.is_closing else _paused(asked))


def _closing(asked: str) -> Problem:
    remedy = "If this lasts, end the node's pods that use MPS, and look for a hung card in the kernel log"
    return Problem(Code.DRIVER_CLOSING, f"{asked}, and gpudra is letting go of the driver", remedy)


def _paused(asked: str) -> Problem:
    remedy = "Nothing is needed; if it lasts, see why the Operator has not restored that label"
    return Problem(Code.DRIVER_PAUSED, f"{asked}, so gpudra has closed the driver and offers no GPU", remedy)
