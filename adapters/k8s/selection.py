"""Which objects to ask a real API server for, and in what form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

JSON = "application/json"


@dataclass(frozen=True)
class Selection:
    """Which objects to list or watch. The selectors are written as for kubectl."""

    namespace: str = ""
    fields: str = ""
    labels: str = ""
    metadata_only: bool = False

    @property
    def query(self) -> dict[str, Any]:
        return {"fieldSelector": self.fields} | ({"labelSelector": self.labels} if self.labels else {})

    def accept(self, partial_kind: str) -> str:
        return f"{JSON};as={partial_kind};g=meta.k8s.io;v=v1" if self.metadata_only else JSON


def selector(fields: Mapping[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in fields.items())
