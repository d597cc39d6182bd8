"""What an agent is told at start, validated and frozen."""

from dataclasses import dataclass
from pathlib import Path

from core.devices import DRIVER_NAME

PLUGINS_FOLDER = Path("/var/lib/kubelet/plugins")
REGISTRY_FOLDER = Path("/var/lib/kubelet/plugins_registry")
CDI_FOLDER = Path("/var/run/cdi")


@dataclass(frozen=True)
class DriverPaths:
    host_root: Path = Path("/")
    container_root: Path | None = None
    hook: Path | None = None


@dataclass(frozen=True)
class Settings:
    node_name: str
    strict_tuning: bool = False
    kubeconfig: str | None = None
    driver: DriverPaths = DriverPaths()
    cdi_folder: Path = CDI_FOLDER
    registry_folder: Path = REGISTRY_FOLDER
    plugins_folder: Path = PLUGINS_FOLDER

    @property
    def state_folder(self) -> Path:
        return self.plugins_folder / DRIVER_NAME


def simulation_folder(plugins_folder: Path) -> Path:
    return plugins_folder / DRIVER_NAME / "fake-gpu"
