"""reported-claims.json: the claims whose status may have entries of this node's."""

from collections.abc import Sequence
from contextlib import suppress

from adapters.disk.fields import DAMAGE, StoredRef, decode, encode, encode_ref
from adapters.disk.folder import Folder
from core.claims import Ref
from core.problems import Unreachable

FORMAT_VERSION = 1
_NAME = "reported-claims.json"


class JsonReportedClaims:
    def __init__(self, state: Folder) -> None:
        self._state = state

    def load(self) -> Sequence[Ref]:
        with suppress(Unreachable, *DAMAGE):
            if content := self._state.read(_NAME):
                return [StoredRef.read(claim).to_ref() for claim in decode(content)["claims"]]
        return []

    def save(self, claims: Sequence[Ref]) -> None:
        if claims:
            document = {"version": FORMAT_VERSION, "claims": list(map(encode_ref, claims))}
            self._state.write(_NAME, encode(document))
        else:
            self._state.delete(_NAME)
