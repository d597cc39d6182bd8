"""A copy of a real fleet. No agent runs on its nodes: what they offered is taken as given, and pods start."""

from collections.abc import Callable, Iterable, Sequence

from adapters.k8s.api import (
    CLAIM,
    CLAIM_TEMPLATE,
    DEVICE_CLASS,
    NAMESPACE,
    NODE,
    POD,
    SLICE,
    Api,
    Json,
    Kind,
    dig,
    ref_of,
)
from adapters.k8s.claims import allocated_devices, pods_of
from adapters.k8s.memory.store import MemoryApi, merge
from adapters.k8s.pools import pools_by_node
from adapters.k8s.requests import decode_class, decode_demand
from adapters.k8s.surveying import read_lists
from adapters.k8s.wants import decode_site, decode_wants
from core.claims import PreparedDevice, Ref
from core.devices import DRIVER_NAME
from core.documents import Document, Fault
from core.problems import Code
from core.units import Grant

KINDS = {kind.name: kind for kind in (NAMESPACE, NODE, SLICE, DEVICE_CLASS, CLAIM_TEMPLATE, CLAIM, POD)}

_MARK = "gpudra.dev/recorded"
_READERS: dict[Kind, Callable[[Json], object]] = {
    NODE: lambda body: decode_site(body, (), {}),
    SLICE: lambda body: pools_by_node([body]),
    DEVICE_CLASS: decode_class,
    CLAIM: lambda body: (decode_demand(body), allocated_devices(body), pods_of(body)),
    POD: decode_wants,
}


def is_recorded(body: Json) -> bool:
    return dig(body, "metadata", "annotations", _MARK) is not None


def from_cluster(api: Api) -> list[tuple[Kind, Json]]:
    # The items of a list do not say what they are.
    return [
        (kind, _marked({"apiVersion": api.version_of(kind), "kind": kind.name, **body}))
        for kind, bodies in read_lists(api, list(KINDS.values())).items()
        for body in bodies
    ]


def from_documents(documents: Iterable[Document]) -> list[tuple[Kind, Json]]:
    """They are not checked field by field, because a newer cluster has fields that we do not know."""
    found = []
    for document in documents:
        kind = KINDS[document.data["kind"]]
        try:
            if not all(isinstance(part, str) for part in vars(ref_of(document.data)).values()):
                raise TypeError("a name is not text")
            _READERS.get(kind, ref_of)(document.data)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            fault = Fault(
                (), f"is not a {kind.name} as a cluster gives it", "Save `kubectl get -o yaml` unedited"
            )
            raise document.refusal(Code.BAD_MANIFEST, fault) from error
        found.append((kind, _marked(document.data)))
    return found


def _marked(body: Json) -> Json:
    metadata = {"annotations": {_MARK: "true"}, "resourceVersion": None, "managedFields": None}
    marked: Json = merge(body, {"metadata": metadata})
    return marked


class RecordedHost:
    """Gives a claim the devices of its allocation. Which cards a device plugin would give, it cannot know."""

    def __init__(self, store: MemoryApi, node_name: str) -> None:
        self._store = store
        self._node_name = node_name

    def cards(self) -> dict[str, tuple[str, str | None]]:
        """By device name, its UUID and product."""
        slices = self._store.find(
            SLICE, fields={"spec.nodeName": self._node_name, "spec.driver": DRIVER_NAME}
        )
        pools = pools_by_node(slices).get(self._node_name, ())
        return {
            device.name: (
                str(device.attributes.get("uuid") or f"{self._node_name}/{device.name}"),
                str(device.attributes.get("productName", "")) or None,
            )
            for pool in pools
            for device in pool.devices
        }

    def prepare(self, ref: Ref) -> list[PreparedDevice]:
        claim, cards = self._store.get(CLAIM, ref.name, ref.namespace), self.cards()
        return [
            PreparedDevice(each.parent_request, each.pool, each.device, cards[each.device][0])
            for each in allocated_devices(claim)
            if each.driver == DRIVER_NAME and each.device in cards
        ]

    def unprepare(self, uid: str) -> None:
        """Nothing was set up."""

    def prefer(
        self, resource: str, available: Sequence[str], required: Sequence[str], size: int
    ) -> list[str]:
        return []

    def allocate(self, resource: str, unit_ids: Sequence[str]) -> Grant:
        return Grant()

    def visible_gpus(self, devices: Sequence[tuple[str, PreparedDevice]]) -> list[str]:
        return list(dict.fromkeys(device.cdi_id for _, device in devices))

    def granted_gpus(self, grant: Grant) -> list[str]:
        return []
