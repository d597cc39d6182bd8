"""Says how each cloud's Kubernetes service labels a node, and how much of it the service reserves.

docs/reference/simulated-gpus.md gives the rules in words, and their sources.
"""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

# Each tier is how far it reaches, and the part of it that is reserved in hundredths of a percent.
_Tiers = tuple[tuple[float, int], ...]

_MIB_PER_GIB = 1024
_EVICTION_THRESHOLD_MIB = 100
_MILLICORE_TIERS: _Tiers = ((1000, 600), (2000, 100), (4000, 50), (math.inf, 25))
_AKS_MILLICORE_TIERS: _Tiers = ((1000, 600), (2000, 400), (4000, 200), (math.inf, 100))
_GKE_MIB_TIERS: _Tiers = ((4096, 2500), (8192, 2000), (16384, 1000), (131072, 600), (math.inf, 200))
# Karpenter's estimate of what is left once the hypervisor and the kernel have taken theirs.
_EC2_USABLE_MEMORY_RATIO = 0.925


def _reserved(amount: int, tiers: _Tiers) -> int:
    starts = 0, *(end for end, _ in tiers)
    parts = (
        max(min(amount, end) - start, 0) * rate for start, (end, rate) in zip(starts, tiers, strict=False)
    )
    return math.ceil(sum(parts) / 10_000)


@dataclass(frozen=True)
class InstanceType(ABC):
    """Describes a cloud's instance type, as a node of that cloud's Kubernetes service."""

    name: str
    model: str
    """This is a key of `MODELS`."""
    gpu_count: int
    vcpus: int
    memory_gib: int

    _REGION: ClassVar[str]
    _ZONE: ClassVar[str]
    _CPU_TIERS: ClassVar[_Tiers] = _MILLICORE_TIERS

    def labels(self) -> dict[str, str]:
        return {
            "node.kubernetes.io/instance-type": self.name,
            "beta.kubernetes.io/instance-type": self.name,
            "topology.kubernetes.io/region": self._REGION,
            "topology.kubernetes.io/zone": self._ZONE,
            **self._own_labels(),
        }

    def capacity(self) -> dict[str, str]:
        return {
            "cpu": str(self.vcpus),
            "memory": f"{self.memory_gib}Gi",
            "pods": str(self._max_pods),
            **self._extended_resources(),
        }

    def allocatable(self) -> dict[str, str]:
        millicores = self.vcpus * 1000 - _reserved(self.vcpus * 1000, self._CPU_TIERS)
        mib = self._memory_mib - self._reserved_mib() - _EVICTION_THRESHOLD_MIB
        return self.capacity() | {"cpu": f"{millicores}m", "memory": f"{mib}Mi"}

    @property
    def _memory_mib(self) -> int:
        return self.memory_gib * _MIB_PER_GIB

    def _extended_resources(self) -> dict[str, str]:
        return {}

    @property
    @abstractmethod
    def _max_pods(self) -> int: ...

    @abstractmethod
    def _own_labels(self) -> dict[str, str]: ...

    @abstractmethod
    def _reserved_mib(self) -> int: ...


# The name and the MiB by which EC2 describes each model.
_EC2_GPUS = {
    "t4": ("t4", 16384),
    "a10g": ("a10g", 22888),
    "l4": ("l4", 22888),
    "l40s": ("l40s", 45776),
    "v100": ("v100", 16384),
    "v100-32gb": ("v100", 32768),
    "a100-40gb": ("a100", 40960),
    "a100-80gb": ("a100", 81920),
    "h100": ("h100", 81920),
    "h200": ("h200", 144384),
    "b200": ("b200", 183359),
}


@dataclass(frozen=True)
class AwsType(InstanceType):
    """It has the labels of both Karpenter and EKS Auto Mode, so that the samples of either run."""

    max_pods: int
    efa_interfaces: int = 0

    _REGION, _ZONE = "us-east-1", "us-east-1a"

    def _own_labels(self) -> dict[str, str]:
        family, _, size = self.name.partition(".")
        gpu_name, gpu_mib = _EC2_GPUS[self.model]
        facts = {
            "category": family[0],
            "generation": family[1],
            "family": family,
            "size": size,
            "cpu": self.vcpus,
            "memory": self._memory_mib,
            "gpu-manufacturer": "nvidia",
            "gpu-name": gpu_name,
            "gpu-count": self.gpu_count,
            "gpu-memory": gpu_mib,
        }
        domains = "karpenter.k8s.aws", "eks.amazonaws.com"
        return {
            **{f"{domain}/instance-{key}": str(value) for domain in domains for key, value in facts.items()},
            "eks.amazonaws.com/compute-type": "auto",
            "karpenter.sh/capacity-type": "on-demand",
        }

    @property
    def _max_pods(self) -> int:
        return self.max_pods

    def _reserved_mib(self) -> int:
        overhead = self._memory_mib - math.floor(self._memory_mib * _EC2_USABLE_MEMORY_RATIO)
        return overhead + 255 + 11 * self.max_pods

    def _extended_resources(self) -> dict[str, str]:
        return {"vpc.amazonaws.com/efa": str(self.efa_interfaces)} if self.efa_interfaces else {}


@dataclass(frozen=True)
class GoogleType(InstanceType):
    accelerator: str

    _REGION, _ZONE = "us-central1", "us-central1-a"
    _max_pods = 110

    def _own_labels(self) -> dict[str, str]:
        return {
            "cloud.google.com/machine-family": self.name.partition("-")[0],
            "cloud.google.com/gke-accelerator": self.accelerator,
            "cloud.google.com/gke-accelerator-count": str(self.gpu_count),
            "cloud.google.com/gke-gpu": "true",
            "cloud.google.com/gke-gpu-driver-version": "latest",
        }

    def _reserved_mib(self) -> int:
        return _reserved(self._memory_mib, _GKE_MIB_TIERS)


@dataclass(frozen=True)
class AzureType(InstanceType):
    """It has the labels of AKS and of its node auto-provisioning."""

    _REGION, _ZONE = "eastus", "eastus-1"
    _CPU_TIERS = _AKS_MILLICORE_TIERS
    _max_pods = 250  # This is the default of Azure CNI Overlay.

    def _own_labels(self) -> dict[str, str]:
        # Only a GPU that is in the size's name gets a label: Standard_NC6s_v3 has none.
        gpu = re.search(r"_([A-Z][0-9]+)_v", self.name)
        return {
            "accelerator": "nvidia",
            "kubernetes.azure.com/accelerator": "nvidia",
            "kubernetes.azure.com/mode": "user",
            "karpenter.azure.com/sku-name": self.name,
            "karpenter.azure.com/sku-family": "N",
            "karpenter.azure.com/sku-cpu": str(self.vcpus),
            "karpenter.azure.com/sku-gpu-manufacturer": "nvidia",
            "karpenter.azure.com/sku-gpu-count": str(self.gpu_count),
            **({"karpenter.azure.com/sku-gpu-name": gpu[1]} if gpu else {}),
            "karpenter.sh/capacity-type": "on-demand",
        }

    def _reserved_mib(self) -> int:
        return min(20 * self._max_pods + 50, self._memory_mib // 4)
