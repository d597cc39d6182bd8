"""How a config divides a node's cards: through which API, under which name, and how many ways."""

from dataclasses import dataclass

from core.config import GPU_RESOURCE
from core.inventory import Gpu
from core.report import Door


@dataclass(frozen=True)
class Offer:
    gpu: Gpu
    door: Door
    resource: str = GPU_RESOURCE
    replicas: int = 1
