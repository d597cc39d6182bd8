"""The node labels of NVIDIA's GPU Feature Discovery, which describe one model of card for each node."""

import re
from collections import defaultdict
from collections.abc import Sequence

from core.cards import Driver, dotted
from core.config import GPU_RESOURCE
from core.offering.offers import Offer
from core.report import Door

_LONGEST_VALUE = 63
_MIB = 1024**2
# By compute capability: in full where one major version spans two families.
_FAMILIES: dict[tuple[int, ...], str] = {
    (1,): "tesla",
    (2,): "fermi",
    (3,): "kepler",
    (5,): "maxwell",
    (6,): "pascal",
    (7,): "volta",
    (7, 5): "turing",
    (8,): "ampere",
    (8, 9): "ada-lovelace",
    (9,): "hopper",
    (10,): "blackwell",
    (12,): "blackwell",
    (13,): "rubin",
}
_DRIVER_KEYS = (
    *(f"cuda.driver-version.{part}" for part in ("major", "minor", "revision", "full")),
    *(f"cuda.driver.{part}" for part in ("major", "minor", "rev")),
)
_CUDA_KEYS = (
    *(f"cuda.runtime-version.{part}" for part in ("major", "minor", "full")),
    *(f"cuda.runtime.{part}" for part in ("major", "minor")),
)
_MODEL_KEYS = ("gpu.product", "gpu.count", "gpu.memory", "gpu.replicas", "gpu.sharing-strategy")
_COMPUTE_KEYS = ("gpu.compute.major", "gpu.compute.minor", "gpu.family")
_NODE_KEYS = ("gpu.present", "gpu.machine", "mig.capable", "mps.capable")

LABEL_KEYS = tuple(
    f"nvidia.com/{key}" for key in (*_DRIVER_KEYS, *_CUDA_KEYS, *_MODEL_KEYS, *_COMPUTE_KEYS, *_NODE_KEYS)
)

_Facts = dict[str, str | None]


def node_labels(driver: Driver, offers: Sequence[Offer], machine: str | None) -> dict[str, str | None]:
    """Every key of LABEL_KEYS. None means that the node must not have that label."""
    facts: _Facts = {}
    if offered := [offer for offer in offers if offer.door is not Door.NONE]:
        model = _main_model(offered)
        facts = (
            _driver_facts(driver.version)
            | _cuda_facts(driver.cuda_version)
            | _model_facts(model)
            | _compute_facts(model[0].gpu.card.compute_capability)
            | _node_facts(offered, machine)
        )
    return {key: facts.get(key.partition("/")[2]) for key in LABEL_KEYS}


def _main_model(offers: Sequence[Offer]) -> list[Offer]:
    """The model with the most cards, then the most memory, then the newest. Never the first found."""
    models = defaultdict(list)
    for offer in offers:
        card = offer.gpu.card
        models[card.memory_bytes or 0, card.compute_capability or (), card.product_name or ""].append(offer)
    return models[max(models, key=lambda model: (len(models[model]), model))]


def _driver_facts(version: str | None) -> _Facts:
    if not version:
        return {}
    major, minor, revision = (_legal(part) for part in [*version.split("."), "", ""][:3])
    return {
        "cuda.driver-version.major": major,
        "cuda.driver-version.minor": minor,
        "cuda.driver-version.revision": revision,
        "cuda.driver-version.full": _legal(version),
        "cuda.driver.major": major,
        "cuda.driver.minor": minor,
        "cuda.driver.rev": revision,
    }


def _cuda_facts(version: tuple[int, int] | None) -> _Facts:
    if not version:
        return {}
    major, minor = map(str, version)
    return {
        "cuda.runtime-version.major": major,
        "cuda.runtime-version.minor": minor,
        "cuda.runtime-version.full": dotted(version),
        "cuda.runtime.major": major,
        "cuda.runtime.minor": minor,
    }


def _model_facts(model: Sequence[Offer]) -> _Facts:
    card, replicas = model[0].gpu.card, max(offer.replicas for offer in model)
    # The suffix warns that a plain request may get a shared card. A renamed resource says so itself.
    shared = any(offer.replicas > 1 and offer.resource == GPU_RESOURCE for offer in model)
    return {
        "gpu.product": _legal(card.product_name or "", "-SHARED" if shared else "") or None,
        "gpu.count": str(len(model)),
        "gpu.memory": str(card.memory_bytes // _MIB) if card.memory_bytes else None,
        "gpu.replicas": str(replicas),
        "gpu.sharing-strategy": "time-slicing" if replicas > 1 else "none",
    }


def _compute_facts(capability: tuple[int, int] | None) -> _Facts:
    if not capability:
        return {}
    return {
        "gpu.compute.major": str(capability[0]),
        "gpu.compute.minor": str(capability[1]),
        "gpu.family": _FAMILIES.get(capability) or _FAMILIES.get(capability[:1], "undefined"),
    }


def _node_facts(offers: Sequence[Offer], machine: str | None) -> _Facts:
    return {
        "gpu.present": "true",
        "gpu.machine": _legal(machine or "") or "unknown",
        "mig.capable": "true" if any(offer.gpu.card.mig_capable for offer in offers) else "false",
        "mps.capable": "false",  # It means that MPS is configured, not that the cards could do it.
    }


def _legal(text: str, suffix: str = "") -> str:
    """NVIDIA's spelling wherever that is a legal value. The text is cut so that the suffix stays whole."""
    words = re.sub(r"[^A-Za-z0-9_. -]", "", text).split()
    stem = "-".join(words).lstrip("-_.")[: _LONGEST_VALUE - len(suffix)].rstrip("-_.")
    return stem and stem + suffix
