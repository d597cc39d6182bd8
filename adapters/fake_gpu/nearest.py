"""Finds the model that can stand in for a real GPU."""

import math
import re
from dataclasses import replace

from adapters.fake_gpu.models import MODELS, Model
from core.model.gpu import MigProfile
from core.model.quantity import MEBIBYTE

_MIB_PER_GIB = 1024
# Drivers, and ECC, change a GPU's memory by less than this.
_SAME_MEMORY = 0.07


def nearest_model(product: str, memory_mib: int | None, capability: tuple[int, int] | None = None) -> Model:
    """Return the most alike model, with the real GPU's name and whatever else is known of it."""

    def distance(model: Model) -> tuple[bool, bool, bool, bool, int]:
        return (
            _words(model.product_name) != _words(product),
            not (same_chip := _chip(model.product_name) == _chip(product)),
            not same_chip and model.compute_capability != capability,
            not same_chip and bool(model.mig_profiles),
            abs((model.memory_mib or 0) - memory_mib) if memory_mib else -len(_shared_words(model, product)),
        )

    model = min(MODELS.values(), key=distance)
    ratio = memory_mib / model.memory_mib if memory_mib and model.memory_mib else 1
    if memory_mib and abs(ratio - 1) > _SAME_MEMORY:
        model = replace(
            model, mig_profiles=tuple(_resized(it, model, memory_mib) for it in model.mig_profiles)
        )
    return replace(
        model,
        product_name=product,
        memory_mib=memory_mib or model.memory_mib,
        compute_capability=capability or model.compute_capability,
    )


def product_in_label(value: str) -> str:
    """Return the product that a label names. A label has hyphens where the name has spaces."""
    known = (model.product_name for model in MODELS.values() if _words(model.product_name) == _words(value))
    return next(known, value.replace("-", " "))


def _words(name: str) -> list[str]:
    return re.findall("[a-z0-9]+", name.lower())


def _shared_words(model: Model, product: str) -> set[str]:
    return set(_words(model.product_name)) & set(_words(product))


def _chip(name: str) -> str | None:
    """Return the first word with a digit, such as a100. The A800 and H800 are export forms of the 100s."""
    word = next((word for word in _words(name) if not word.isalpha()), None)
    return {"a800": "a100", "h800": "h100", "gh200": "h200", "h20": "h100", "gb200": "b200"}.get(
        word or "", word
    )


def _resized(profile: MigProfile, model: Model, memory_mib: int) -> MigProfile:
    """Give a profile its part of another amount of memory, and the name that goes with that."""
    part = profile.memory_slices / model.mig_profiles[-1].memory_slices
    gigabytes = math.floor(math.ceil(memory_mib / _MIB_PER_GIB) * part + 0.5)
    mebibytes = profile.memory_bytes // MEBIBYTE * memory_mib // (model.memory_mib or memory_mib)
    name = re.sub("[0-9]+gb", f"{gigabytes}gb", profile.name)
    return replace(profile, name=name, memory_bytes=mebibytes * MEBIBYTE)
