"""Lists the ways to share GPUs that a plan compares, and sets up the node types for each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from adapters.fake_gpu.spec import names_a_file
from adapters.k8s.codecs.claim_specs import MIG_CLASS, UNSHARED_CLASS
from core.errors import Code, Problem
from core.model.claim_spec import MAX_DEVICES
from core.model.document import Document
from core.model.resources import is_gpu_resource
from core.node.config_manager import CONFIG_LABEL
from core.scheduling.filter.requirements import PodRequirements
from gpudra.backends import read_spec
from gpudra.planning.catalog import NodeType
from gpudra.planning.claims import SHARES_CLASS, SharingMode, classes_named, rewritten_for, states_memory
from gpudra.planning.setup import Setup
from gpudra.planning.survey import Refusals, Survey
from gpudra.planning.units import Unit
from gpudra.settings import Settings

CONFIGS = {
    SharingMode.WHOLE: "{version: v1}",
    SharingMode.MIG: "{version: v1, gpus: [{match: {}, mig: dynamic}]}",
    SharingMode.SHARES: "{version: v1, gpus: [{match: {}, shareBy: memory}]}",
}

_MIG_RESOURCES = "nvidia.com/mig-"
_ONE_DAEMON = Problem(Code.SHARING_UNSUPPORTED, "A container can use only one shared GPU", "Use whole GPUs")


@dataclass(frozen=True)
class Approach:
    """An approach is a way to run the manifests, with its own node configs in place of the user's."""

    modes: frozenset[SharingMode]
    """Its nodes may serve GPUs in these ways, and whole."""
    claims_for: SharingMode | None = None
    """The claims are rewritten for this mode."""

    @property
    def name(self) -> str:
        return "mixed" if len(self.modes) > 1 else next(iter(self.modes), SharingMode.WHOLE).value

    def needs_less_than(self, other: "Approach") -> bool:
        return self != other and self.modes <= other.modes and self.claims_for in (None, other.claims_for)


AS_WRITTEN_ON_WHOLE_GPUS = Approach(frozenset())


def approaches(given: Survey) -> list[Approach]:
    """Return the approach that the manifests ask for and, if claims state their memory, one for each mode."""
    documents = given.setup.documents
    has_mig = any(_has_mig(it.spec) for it in given.setup.catalog.types.values())
    possible = {SharingMode.SHARES, *[SharingMode.MIG] * has_mig}
    found = [Approach(modes)] if (modes := _modes_asked_for(documents, given.units) & possible) else []
    for mode in SharingMode if states_memory(documents) else ():
        rewritten = [rewritten_for(mode, it) for it in documents]
        modes = (_modes_asked_for(rewritten, given.units) | {mode}) & possible
        if mode in modes or (mode is SharingMode.WHOLE and not modes):
            found.append(Approach(modes, mode if rewritten != list(documents) else None))
    return list(dict.fromkeys(found))


def survey_for(approach: Approach, given: Survey, directory: Path) -> tuple[Survey, Refusals]:
    """Survey the types as the approach sets them up. Their configs are written to the directory."""
    setup = replace(given.setup, settings=Settings("", given.setup.settings.strict_tuning), agent_flags=())
    if mode := approach.claims_for:
        setup = replace(setup, documents=[rewritten_for(mode, it) for it in setup.documents])
    if approach.modes:
        needs_whole = UNSHARED_CLASS in classes_named(setup.documents) or any(
            map(_takes_several, given.units)
        )
        setup = _with_configs(_with_variants(setup, approach.modes, needs_whole), directory / "configs")
    if list(setup.documents) != list(given.setup.documents):
        name = f"claims-for-{mode}" if mode else "claims-unchanged"
        setup = replace(setup, files=[directory / f"{name}.json"], has_own_file=True)
    survey = Survey(setup)
    shared = [it.name for it in setup.catalog.types.values() if it.config == SharingMode.SHARES]
    several = filter(_takes_several, survey.units if shared else ())
    return survey, {it: dict.fromkeys(shared, _ONE_DAEMON) for it in several}


def _modes_asked_for(documents: Sequence[Document], units: Sequence[Unit]) -> frozenset[SharingMode]:
    classes = classes_named(documents)
    limits = (name for unit in units for pod in unit.requirements for name, _ in pod.resources)
    is_asked = {
        SharingMode.MIG: any(it.endswith(MIG_CLASS) for it in classes)
        or any(it.startswith(_MIG_RESOURCES) for it in limits),
        SharingMode.SHARES: SHARES_CLASS in classes,
    }
    return frozenset(filter(is_asked.__getitem__, is_asked))


def _with_variants(setup: Setup, modes: frozenset[SharingMode], needs_whole: bool) -> Setup:
    for it in setup.catalog.types.values():
        (config, _), *others = _variants(it, modes, needs_whole)
        setup = replace(setup, catalog=setup.catalog.with_config(it.name, config))
        for config, spec in others:
            setup = setup.with_variant(it.name, config, spec)
    return setup


def _variants(
    node_type: NodeType, modes: frozenset[SharingMode], needs_whole: bool
) -> Iterator[tuple[SharingMode, str]]:
    """Yield each config that the type's nodes may have, with their SPEC. The first has the type's own."""
    spec = node_type.spec
    shares = SharingMode.SHARES in modes and node_type.gpus > 0
    partitions = SharingMode.MIG in modes and _has_mig(spec)
    if shares:
        yield SharingMode.SHARES, spec
    if partitions and not _needs_mig_mode(spec):
        yield SharingMode.MIG, spec  # It serves whole GPUs too.
        return
    if needs_whole or not shares:
        yield SharingMode.WHOLE, spec
    if partitions:
        yield SharingMode.MIG, f"{spec}@mig"


def _with_configs(setup: Setup, directory: Path) -> Setup:
    directory.mkdir(exist_ok=True)
    for mode, config in CONFIGS.items():
        (directory / mode).write_text(f"{config}\n")
    labels = (f"{it.node_name}:{CONFIG_LABEL}={it.config}" for it in setup.catalog.types.values())
    return replace(
        setup,
        labels=[*setup.labels, *labels],
        settings=replace(setup.settings, config_path=directory),
        agent_flags=["--config", str(directory)],
    )


def _takes_several(unit: Unit) -> bool:
    def gpus(pod: PodRequirements) -> int:
        requests = (request for claim in pod.claim_specs for request in claim.requests)
        claimed = sum(max(it.count or MAX_DEVICES for it in request.alternatives) for request in requests)
        return claimed + sum(count for name, count in pod.resources if is_gpu_resource(name))

    return any(gpus(pod) > 1 for pod in unit.requirements)


def _has_mig(spec: str) -> bool:
    return any(it.model.mig_profiles for it in read_spec(spec))


def _needs_mig_mode(spec: str) -> bool:
    """Return whether the SPEC has one model, which needs a reset to turn MIG on, and leaves it off."""
    is_plain = re.fullmatch(r"[^,@/]+", spec) and not names_a_file(spec)
    return bool(is_plain and read_spec(spec)[0].model.stores_mig_mode)
