"""Searches once for all the nodes that differ only in their names and their GPUs' UUIDs."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from core.model.claim_spec import ClaimSpec, DeviceClass
from core.model.resource_slice import DeviceId, Pool
from core.ports.selectors import Selectors
from core.scheduling.allocator.allocator import Allocation, Allocator
from core.scheduling.allocator.budget import SearchEffort, SearchGivenUp
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.allocator.reasons import Unsatisfiable
from core.scheduling.allocator.selector_cache import fields_read

UUID_ATTRIBUTES = "uuid", "parentUUID"
_FITS_KEPT = 100_000


@dataclass(frozen=True)
class _KnownPool:
    pool: Pool
    kind: int | None
    """Alike pools have one number. A pool with shareable devices has none, as its states are too many."""
    ids: Sequence[DeviceId]


class AlikeNodesAllocator(Allocator):
    """Gives a node the fit that was found for the same claims on an alike node with the same devices free.

    Only one thread may use it.
    """

    def __init__(self, selectors: Selectors) -> None:
        super().__init__(selectors)
        self._pools: dict[tuple[str, str], _KnownPool] = {}
        self._kinds: dict[str, int] = {}
        self._fits: dict[Hashable, Allocation] = {}

    def allocate(
        self,
        claim_specs: Sequence[ClaimSpec],
        classes: Mapping[str, DeviceClass],
        pools: Sequence[Pool],
        usage: AllocatedState,
        reverse: bool = False,
        effort: SearchEffort | None = None,
    ) -> Allocation | Unsatisfiable | SearchGivenUp:
        state = self.state_of(pools, usage)
        used_classes = _classes_of(claim_specs, classes) if state else None
        if used_classes is None:
            return super().allocate(claim_specs, classes, pools, usage, reverse, effort)
        key = state, tuple(claim_specs), used_classes, reverse, effort is None or effort.quota is not None
        if fit := self._fits.get(key):
            return _in_pool(fit, pools[0].name)
        outcome = super().allocate(claim_specs, classes, pools, usage, reverse, effort)
        if isinstance(outcome, Allocation) and len(self._fits) < _FITS_KEPT:
            self._fits[key] = outcome
        return outcome

    def state_of(self, pools: Sequence[Pool], usage: AllocatedState) -> Hashable | None:
        """Return a value that is equal for alike nodes with the same devices free, if there is one."""
        if len(pools) != 1:
            return None
        pool = pools[0]
        known = self._pools.get((pool.driver, pool.name))
        if not known or known.pool is not pool:
            ids = [(pool.driver, pool.name, device.name) for device in pool.devices]
            known = self._pools[pool.driver, pool.name] = _KnownPool(pool, self._kind_of(pool), ids)
        return None if known.kind is None else (known.kind, *usage.among(known.ids))

    def _kind_of(self, pool: Pool) -> int | None:
        if any(device.shareable for device in pool.devices):
            return None
        numbers: dict[object, int] = {}  # A constraint can tell only which UUIDs are equal.
        devices = []
        for device in pool.devices:
            uuids = ((name, device.attributes[name]) for name in UUID_ATTRIBUTES if name in device.attributes)
            numbered = {name: numbers.setdefault(uuid, len(numbers)) for name, uuid in uuids}
            devices.append(vars(device) | {"attributes": {**device.attributes, **numbered}})
        # They are compared as text, because to Python 1 equals True.
        text = repr(vars(pool) | {"name": "", "devices": devices})
        return self._kinds.setdefault(text, len(self._kinds))


def _classes_of(
    claim_specs: Sequence[ClaimSpec], classes: Mapping[str, DeviceClass]
) -> tuple[DeviceClass, ...] | None:
    """Return the claims' classes, or None if one is missing or some selector may read a UUID."""
    used = []
    for subrequest in (it for spec in claim_specs for each in spec.requests for it in each.alternatives):
        device_class = classes.get(subrequest.device_class)
        if not device_class or may_read_uuid(device_class.selectors + subrequest.selectors):
            return None
        used.append(device_class)
    return tuple(used)


@lru_cache(1024)
def may_read_uuid(expressions: tuple[str, ...]) -> bool:
    reads = map(fields_read, expressions)
    return any(fields is None or any(name in UUID_ATTRIBUTES for _, name in fields) for fields in reads)


def _in_pool(fit: Allocation, pool: str) -> Allocation:
    return Allocation(tuple([tuple([replace(it, pool=pool) for it in devices]) for devices in fit.devices]))
