"""Asks the API server what it would make of a slice, and stores nothing."""

from collections.abc import Iterable
from fractions import Fraction

from adapters.k8s.api import SLICE, Api, Conflict, Json
from adapters.k8s.slice_format import encode_pool, encode_slice, features_in, slice_name
from adapters.k8s.slice_layout import Part, lay_out
from core.devices import Device, Taint
from core.problems import Code, GpudraError, Problem
from core.releases import NEWEST, release
from core.slice_support import SliceSupport

_COUNTER = {("probe", "probe"): Fraction(1)}
_PROBE = Device("probe", shareable=True, taints=(Taint("gpudra.dev/probe"),), counters=_COUNTER)


class DryRuns:
    def __init__(self, api: Api, node_name: str) -> None:
        self._api = api
        self._node_name = node_name

    def support(self) -> SliceSupport:
        """A server drops the fields of features that are off, and a dry run shows which."""
        server = release(self._api.server_version()) or NEWEST
        return SliceSupport(features_in(self._try(lay_out([_PROBE], _COUNTER, server)[0])), server)

    def why_rejected(self, parts: Iterable[Part]) -> Problem | None:
        try:
            for part in parts:
                self._try(part)
        except GpudraError as error:
            if not is_rejection(error):
                raise
            return error.problem
        return None

    def _try(self, part: Part) -> Json:
        metadata, pool = {"name": slice_name(self._node_name, 999)}, encode_pool(self._node_name, 1, 2)
        return self._api.try_create(SLICE, encode_slice(metadata, pool, part, self._api.version_of(SLICE)))


def is_rejection(error: GpudraError) -> bool:
    """Validation answers that a slice is invalid, and an admission policy that it is forbidden."""
    return error.problem.code in (Code.API_REFUSED, Code.API_FORBIDDEN) and not isinstance(error, Conflict)
