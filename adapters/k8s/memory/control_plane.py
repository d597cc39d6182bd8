"""Describes the Kubernetes release that the in-memory cluster simulates."""

import re
from dataclasses import dataclass

from adapters.k8s.api import DRA_GROUP, Json, Kind
from adapters.k8s.memory.api_server import DRA_VERSION_FROM, MemoryApi
from core.errors import BadInput, Code, Refusal
from core.model.releases import NEWEST, SCHEDULER_FAULTS, Release, default_features, release
from core.model.resource_slice import Feature
from core.text import release_name

OLDEST: Release = (1, 23)
DRA_OPT_IN_FROM: Release = DRA_VERSION_FROM["v1beta1"]
DRA_ON_FROM: Release = DRA_VERSION_FROM["v1"]

_VERSION = re.compile(r"v?[0-9]{1,6}\.[0-9]{1,6}(?P<patch>\.[0-9]{1,6})?([-+][-+.0-9A-Za-z]*)?")


@dataclass(frozen=True)
class ControlPlane:
    """A control plane is a Kubernetes release and the features that are switched on in it."""

    release: Release = NEWEST
    more_features: frozenset[Feature] = frozenset()
    """These features are switched on beyond the release's defaults."""
    opts_into_dra: bool = False
    """DRA is switched on, if the release has it but leaves it off."""
    how_to_opt_in: str = ""
    """This tells the user how to switch DRA on, if the command has a way. It follows "or" in a remedy."""

    @property
    def serves_dra(self) -> bool:
        return self.release >= (DRA_OPT_IN_FROM if self.opts_into_dra else DRA_ON_FROM)

    def new_api(self) -> MemoryApi:
        features = default_features(self.release) | self.more_features
        if self.serves_dra:
            return MemoryApi(release=self.release, features=features)
        return _ApiWithoutDra(self.release, features, self.how_to_opt_in)


class _ApiWithoutDra(MemoryApi):
    def __init__(self, release: Release, features: frozenset[Feature], how_to_opt_in: str) -> None:
        super().__init__(release=release, features=features)
        self._how_to_opt_in = how_to_opt_in

    def version_of(self, kind: Kind) -> str:
        if kind.group != DRA_GROUP:
            return super().version_of(kind)
        remedy = f"Use Kubernetes {release_name(DRA_ON_FROM)} or newer"
        cause = f"Kubernetes {release_name(self.release[:2])} does not serve DRA"
        if self.release >= DRA_OPT_IN_FROM:
            cause += " unless it is switched on"
            remedy += f", or {self._how_to_opt_in}" if self._how_to_opt_in else ""
        raise Refusal(Code.DRA_NOT_SERVED, cause, remedy)


def parse_version(text: str) -> Release:
    """Parse a Kubernetes version. Without a patch number, take the first with every known scheduler fix."""
    choices = f"Give one from {release_name(OLDEST)} to {release_name(NEWEST[:2])}, such as 1.34 or v1.34.3"
    if not (match := _VERSION.fullmatch(text.strip())):
        raise BadInput(Code.BAD_FLAG, f"{text[:40]!r} is not a Kubernetes version", choices)
    numbers = release(match[0])
    if not OLDEST <= numbers[:2] <= NEWEST[:2]:
        raise BadInput(Code.BAD_FLAG, f"Kubernetes {release_name(numbers[:2])} is not modelled", choices)
    fixes = (
        fixed_in for fault in SCHEDULER_FAULTS for _, fixed_in in fault.affects if fixed_in[:2] == numbers[:2]
    )
    return numbers if match["patch"] else max(numbers, max(fixes, default=numbers))


def stored(store: MemoryApi, kind: Kind, node: str | None = None) -> list[Json]:
    """Return the objects of a kind, on one node or on all; none if the release does not serve it."""
    try:
        return store.find(kind, fields={"spec.nodeName": node} if node else None)
    except Refusal:
        return []
