"""Computes the node labels of NVIDIA's GPU Feature Discovery, which describe one GPU model per node."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from core.model.checkpoint import DeviceKind
from core.model.config import MigStrategy, ServingApi
from core.model.gpu import DriverInfo, dotted
from core.model.resource_slice import gpu_name_of
from core.node.allocatable.offers import DeviceOffer, mig_resource

_LONGEST_VALUE = 63
_MIB = 1024**2
# The key is the compute capability's major version, with the minor where one major spans two families.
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
_RESOURCE_FACTS = ("product", "count", "memory", "replicas", "sharing-strategy")
_ENGINES = ("copy", "decoder", "encoder", "jpeg", "ofa")
_PROFILE_FACTS = ("multiprocessors", "slices.gi", "slices.ci", *(f"engines.{name}" for name in _ENGINES))
_MODEL_KEYS = tuple(f"gpu.{fact}" for fact in (*_RESOURCE_FACTS, *_PROFILE_FACTS))
_COMPUTE_KEYS = ("gpu.compute.major", "gpu.compute.minor", "gpu.family")
_NODE_KEYS = ("gpu.present", "gpu.machine", "gpu.clique", "mig.capable", "mig.strategy", "mps.capable")

LABEL_KEYS = tuple(
    f"nvidia.com/{key}" for key in (*_DRIVER_KEYS, *_CUDA_KEYS, *_MODEL_KEYS, *_COMPUTE_KEYS, *_NODE_KEYS)
)
_PROFILE_KEY = re.compile(
    rf"nvidia\.com/mig-[0-9]+g\..+\.({'|'.join(map(re.escape, (*_RESOURCE_FACTS, *_PROFILE_FACTS)))})"
)

_Facts = dict[str, str | None]


def node_labels(
    driver: DriverInfo,
    offers: Sequence[DeviceOffer],
    machine: str | None,
    strategy: MigStrategy = MigStrategy.NONE,
    present: Iterable[str] = (),
) -> dict[str, str | None]:
    """Return the node's labels. A value of None means that the node must not have that label.

    The keys are those of LABEL_KEYS, of the node's MIG profiles, and of any profile among `present`.
    Excluding every GPU leaves `gpu.present` as it is, because the agent's own pod may be placed by it.
    """
    facts: _Facts = {}
    # A GPU in MIG mode with no partitions counts: whoever partitions it finds it by these labels.
    if offered := [offer for offer in offers if offer.serving_api is not ServingApi.NONE or offer.fault]:
        model = _main_model(offered)
        facts = (
            _driver_facts(driver.version)
            | _cuda_facts(driver.cuda_version)
            | _model_facts(model)
            | _compute_facts(model[0].device.gpu.compute_capability)
            | _node_facts(offered, machine)
            | _mig_facts(offered, strategy)
            | _fabric_facts(offers)
        )
    labels = dict.fromkeys((*LABEL_KEYS, *filter(_PROFILE_KEY.fullmatch, present)))
    if offers and not offered:
        del labels["nvidia.com/gpu.present"]
    return labels | {f"nvidia.com/{key}": value for key, value in facts.items()}


def _main_model(offers: Sequence[DeviceOffer]) -> list[DeviceOffer]:
    """Return the offers of the model with the most GPUs, then the most memory, then the newest.

    The order of discovery never decides.
    """
    models = defaultdict(list)
    for offer in offers:
        gpu = offer.device.gpu
        models[gpu.memory_bytes or 0, gpu.compute_capability or (), gpu.product_name or ""].append(offer)
    return models[max(models, key=lambda model: (_count_gpus(models[model]), model))]


def _count_gpus(offers: Sequence[DeviceOffer]) -> int:
    return len({gpu_name_of(offer.device.name) for offer in offers})


def _driver_facts(version: str | None) -> _Facts:
    if not version:
        return {}
    major, minor, revision = (_label_value(part) for part in [*version.split("."), "", ""][:3])
    return {
        "cuda.driver-version.major": major,
        "cuda.driver-version.minor": minor,
        "cuda.driver-version.revision": revision,
        "cuda.driver-version.full": _label_value(version),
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


def _model_facts(model: Sequence[DeviceOffer]) -> _Facts:
    """Describe the main model. GPUs that are offered only as MIG partitions have no replicas."""
    gpu = model[0].device.gpu
    wholes = [it for it in model if it.device.kind is DeviceKind.GPU and not it.fault]
    return _resource_facts("gpu", wholes, gpu.product_name, "", _count_gpus(model), gpu.memory_bytes)


def _mig_facts(offers: Sequence[DeviceOffer], strategy: MigStrategy) -> _Facts:
    """Describe the static MIG partitions. Those made on demand come and go with their claims."""
    if strategy is MigStrategy.NONE:
        return {}
    fixed, by_profile = [offer for offer in offers if not offer.on_demand], defaultdict(list)
    for offer in fixed:
        placement = offer.device.placement
        by_profile[mig_resource(placement.profile) if placement else None].append(offer)
    facts: _Facts = {"mig.strategy": strategy.value}
    if strategy is MigStrategy.MIXED:
        for resource in filter(None, by_profile):
            facts |= _partition_facts(resource.partition("/")[2], by_profile[resource])
    elif any(offer.device.gpu.mig_enabled for offer in fixed):
        alike = len(by_profile) == 1 and None not in by_profile
        facts |= _partition_facts("gpu", fixed) if alike else _invalid_facts(fixed)
    return facts


def _partition_facts(prefix: str, offers: Sequence[DeviceOffer]) -> _Facts:
    device = _main_model(offers)[0].device
    assert device.placement
    profile = device.placement.profile
    engines = (
        profile.copy_engines,
        profile.decoders,
        profile.encoders,
        profile.jpeg_engines,
        profile.ofa_engines,
    )
    figures = zip(
        _PROFILE_FACTS,
        (profile.multiprocessors, profile.compute_slices, profile.compute_slices, *engines),
        strict=True,
    )
    suffix = f"-MIG-{profile.name.replace('+', '.')}"
    facts = _resource_facts(
        prefix, offers, device.gpu.product_name, suffix, len(offers), profile.memory_bytes
    )
    return facts | {f"{prefix}.{name}": str(figure) for name, figure in figures}


def _invalid_facts(offers: Sequence[DeviceOffer]) -> _Facts:
    """Describe GPUs that are not all partitioned alike, which migStrategy single requires."""
    gpu = _main_model([offer for offer in offers if offer.device.gpu.mig_enabled])[0].device.gpu
    facts = _resource_facts("gpu", (), gpu.product_name, "-MIG-INVALID", count=0, memory=None)
    return facts | {"gpu.memory": "0", "gpu.sharing-strategy": ""}


def _resource_facts(
    prefix: str,
    offers: Sequence[DeviceOffer],
    product: str | None,
    suffix: str,
    count: int,
    memory: int | None,
) -> _Facts:
    shared = [offer for offer in offers if offer.shared]
    # The suffix warns that a plain request may get a shared GPU. A renamed resource says so itself.
    needs_warning = any(offer.resource == f"nvidia.com/{prefix}" for offer in shared)
    sharing = "mps" if any(offer.mps for offer in shared) else "time-slicing" if shared else "none"
    return {
        f"{prefix}.product": _label_value(product or "", f"{suffix}-SHARED" if needs_warning else suffix)
        or None,
        f"{prefix}.count": str(count),
        f"{prefix}.memory": str(memory // _MIB) if memory else None,
        f"{prefix}.replicas": str(max((offer.replicas for offer in offers), default=0)),
        f"{prefix}.sharing-strategy": sharing,
    }


def _compute_facts(capability: tuple[int, int] | None) -> _Facts:
    if not capability:
        return {}
    return {
        "gpu.compute.major": str(capability[0]),
        "gpu.compute.minor": str(capability[1]),
        "gpu.family": _FAMILIES.get(capability) or _FAMILIES.get(capability[:1], "undefined"),
    }


def _node_facts(offers: Sequence[DeviceOffer], machine: str | None) -> _Facts:
    return {
        "gpu.present": "true",
        "gpu.machine": _label_value(machine or "") or "unknown",
        "mig.capable": "true" if any(offer.device.gpu.mig_capable for offer in offers) else "false",
        # It means that MPS is configured, not that the GPUs could do it.
        "mps.capable": "true" if any(offer.mps for offer in offers) else "false",
    }


def _fabric_facts(offers: Sequence[DeviceOffer]) -> _Facts:
    """Name the node's clique, if all of its GPUs that are in a fabric agree on one."""
    cliques = {fabric.clique for offer in offers if (fabric := offer.device.gpu.fabric) and fabric.clique}
    return {"gpu.clique": cliques.pop() if len(cliques) == 1 else None}


def _label_value(text: str, suffix: str = "") -> str:
    """Return a valid label value, in NVIDIA's spelling where possible. Only the text is cut to fit."""
    words = re.sub(r"[^A-Za-z0-9_. -]", "", text).split()
    stem = "-".join(words).lstrip("-_.")[: _LONGEST_VALUE - len(suffix)].rstrip("-_.")
    return stem and stem + suffix
