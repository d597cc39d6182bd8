"""For `validate`: what it has found in one file, and the cards that it tries things on."""

from collections import Counter
from dataclasses import dataclass, field

from adapters.fake_gpu.models import MODELS
from core.cards import Card
from core.documents import Document
from core.problems import Problem
from core.quantity import MEBIBYTE
from core.validation.findings import Findings

KNOWN_CARDS = tuple(
    Card(
        uuid="GPU-",
        index=0,
        minor=0,
        product_name=model.product_name,
        brand=model.brand,
        architecture=model.architecture,
        compute_capability=model.compute_capability,
        memory_bytes=model.memory_mib and model.memory_mib * MEBIBYTE,
        mig_capable=bool(model.mig_profiles),
        mig_profiles=model.mig_profiles,
    )
    for model in MODELS.values()
)


@dataclass
class Checked:
    source: str
    kind: str
    """It is config, values, manifests or unreadable."""
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    """They do not fail the file, whatever their codes."""
    unchecked: Counter[str] = field(default_factory=Counter)
    """This counts the objects of each unrelated kind, and those that were checked only in part."""

    def add(self, document: Document, findings: Findings, noun: str) -> None:
        for finding in findings.found:
            problem = document.refusal(finding.code, finding.fault).problem
            (self.problems if finding.is_certain else self.warnings).append(problem)
        if not findings.is_complete:
            self.unchecked[f"{noun} against its cards"] += 1
