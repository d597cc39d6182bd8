"""Who holds a device: a claim with its pods or, under the device-plugin API, one pod."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from core.claims import Ref


@dataclass(frozen=True)
class NamespacedName:
    """The name of a claim, a pod or a PodGroup. Unlike a `Ref`, it has no UID."""

    namespace: str
    name: str

    @classmethod
    def of(cls, ref: Ref) -> "NamespacedName":
        return cls(ref.namespace, ref.name)

    @classmethod
    def parse(cls, text: str) -> "NamespacedName":
        """Read `namespace/name`. Any other text is taken for a name, so `str` gives every text back."""
        namespace, slash, name = text.partition("/")
        return cls(namespace, name) if namespace and slash else cls("", text)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True)
class Holder:
    """One user of a device, and how much of the device it takes."""

    claim: NamespacedName | None
    """It is None for a pod of the device-plugin API."""
    pods: tuple[NamespacedName, ...] = ()
    pod_groups: tuple[NamespacedName, ...] = ()
    for_limits: bool = False
    """The scheduler made the claim for a pod's limits, so its name would tell the user nothing."""
    resources: tuple[str, ...] = ()
    """The extended resources by which its pod asked, as far as they are known."""
    admin_access: bool = False
    shares: int = 1
    memory_bytes: int = 0
    """The memory that it takes of a shared device."""


def device_plugin_holders(pods: Iterable[NamespacedName], resource: str | None) -> tuple[Holder, ...]:
    """Return a holder for each pod. `pods` names a pod once for each replica that it has."""
    resources = () if resource is None else (resource,)
    return tuple(Holder(None, (pod,), resources=resources, shares=n) for pod, n in Counter(pods).items())


def merge_by_claim(holders: Iterable[Holder]) -> tuple[Holder, ...]:
    """Add up what each claim takes. Its admin access, and each extended resource, is counted apart."""
    groups = defaultdict(list)
    for holder in holders:
        groups[holder.claim, holder.admin_access, holder.resources].append(holder)
    return tuple(map(_merged, groups.values()))


def _merged(holders: Sequence[Holder]) -> Holder:
    # Admin access takes nothing from anyone.
    taking = () if holders[0].admin_access else holders
    shares, memory_bytes = sum(it.shares for it in taking), sum(it.memory_bytes for it in taking)
    return replace(holders[0], shares=shares, memory_bytes=memory_bytes)
