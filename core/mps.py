"""An MPS control daemon, as the node wants it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MpsDaemon:
    name: str
    """Any text. The same name always means the same pipe folder, so that clients outlive a restart."""
    uuids: tuple[str, ...]
    """The cards or partitions that it serves. A client numbers them in this order."""
    thread_percentage: int | None = None
    memory_limits: tuple[tuple[str, int], ...] = ()
    """Bytes for each client process, by UUID. Each is a whole number of MiB."""
    multi_user: bool = False
