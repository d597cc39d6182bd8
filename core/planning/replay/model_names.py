"""Tells whether two names, such as V100M16 and Tesla V100-SXM2-16GB, mean the same model of GPU."""

import re
from functools import lru_cache
from typing import NamedTuple

_MEMORY = re.compile(r"(?<=[0-9])m([0-9]{2,3})$|\b([0-9]{1,3}) ?g(?:i?b)?\b")
_NO_BEARING = re.compile(r"\b(nvidia|tesla|geforce|pcie|nvl|sxm[0-9]?|hbm[0-9]e?)\b")


class ModelName(NamedTuple):
    family: str
    gigabytes: int | None

    def matches(self, other: "ModelName") -> bool:
        """A name that gives no size of memory matches every size."""
        sizes = {self.gigabytes, other.gigabytes} - {None}
        return self.family == other.family and len(sizes) <= 1


@lru_cache(4096)
def model_name(text: str) -> ModelName:
    words = re.sub(r"[\W_]+", " ", text.casefold()).strip()
    size = _MEMORY.search(words)
    if family := _NO_BEARING.sub("", _MEMORY.sub("", words)).replace(" ", ""):
        return ModelName(family, int(size[1] or size[2]) if size else None)
    return ModelName(words, None)
