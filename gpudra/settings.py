"""The node agent's settings, which come from its flags and never change while it runs."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from core.errors import BadInput, Code, Problem
from core.model.config import MigPolicy
from core.model.duration import parse_duration
from core.model.resource_slice import DRIVER_NAME
from core.node.config_manager import ConfigFlags
from core.node.health.xids import HealthRules
from core.ports.storage import Configs

PLUGINS_DIRECTORY = Path("/var/lib/kubelet/plugins")
REGISTRY_DIRECTORY = Path("/var/lib/kubelet/plugins_registry")
KUBELET_SOCKET = Path("/var/lib/kubelet/device-plugins/kubelet.sock")
POD_RESOURCES_SOCKET = Path("/var/lib/kubelet/pod-resources/kubelet.sock")
CDI_DIRECTORY = Path("/var/run/cdi")
SAMPLE_SECONDS = 30
MIN_SAMPLE_SECONDS, MAX_SAMPLE_SECONDS = 1, 300


@dataclass(frozen=True)
class DriverPaths:
    """Says where the NVIDIA driver's files are."""

    host_root: Path = Path("/")
    """This is the driver's root on the host."""
    container_root: Path | None = None
    """This is the same directory as this process sees it."""
    hook: Path | None = None
    """This is the host's nvidia-cdi-hook or nvidia-ctk."""
    host_seen_at: Path | None = None
    """This process sees the host's `/` here."""
    search_path: tuple[str, ...] = ()
    """These further directories of the driver root hold its libraries or programs."""


@dataclass(frozen=True)
class Settings:
    """Holds the validated flags of `gpudra run`."""

    node_name: str
    strict_tuning: bool = False
    config_path: Path | None = None
    configs: Configs | None = None
    """A simulation has these in place of the files, if it was given a ConfigMap or a chart's values."""
    config_overrides: Mapping[str, str] = field(default_factory=dict)
    config_flags: ConfigFlags = field(default_factory=ConfigFlags)
    mig_layouts_path: Path | None = None
    health: HealthRules = field(default_factory=HealthRules)
    kubeconfig: str | None = None
    driver: DriverPaths = DriverPaths()
    cdi_directory: Path = CDI_DIRECTORY
    registry_directory: Path = REGISTRY_DIRECTORY
    plugins_directory: Path = PLUGINS_DIRECTORY
    kubelet_socket: Path = KUBELET_SOCKET
    pod_resources_socket: Path = POD_RESOURCES_SOCKET
    runtime_endpoint: str | None = None
    """This is the container runtime's socket on the host. If it is None, the agent searches for it."""
    fake_gpus: str | None = None
    fake_gpus_from_node: bool = False
    http_endpoint: str | None = None
    metrics_path: str = "/metrics"
    sample_seconds: float = SAMPLE_SECONDS
    dcgm_metrics: bool = False

    @property
    def unused_layouts(self) -> Problem | None:
        """This says so if the file of layouts has no effect."""
        if not self.mig_layouts_path or self.config_flags.mig is MigPolicy.DECLARED:
            return None
        cause = f"--mig-layouts has no effect with --mig {self.config_flags.mig}"
        return Problem(Code.MIG_LAYOUT_IGNORED, cause, "Add --mig declared, or leave the file out")

    @property
    def state_directory(self) -> Path:
        return self.plugins_directory / DRIVER_NAME

    @property
    def dra_socket(self) -> Path:
        return self.state_directory / "dra.sock"

    @property
    def registration_socket(self) -> Path:
        return self.registry_directory / f"{DRIVER_NAME}-reg.sock"


def read_sample_interval(text: str) -> float:
    flag = f"--sample-interval (the chart's metrics.sampleInterval) {text!r}"
    remedy = f"Give a time from {MIN_SAMPLE_SECONDS}s to {MAX_SAMPLE_SECONDS}s, such as {SAMPLE_SECONDS}s"
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise BadInput(Code.BAD_FLAG, f"{flag} {error}", remedy) from error
    if not MIN_SAMPLE_SECONDS <= seconds <= MAX_SAMPLE_SECONDS:
        raise BadInput(Code.BAD_FLAG, f"{flag} is out of range", remedy)
    return seconds


def read_search_path(values: Iterable[str] | None) -> tuple[str, ...]:
    """Return the directories that these values list, each separated by `:` or `,`."""
    directories = [
        name for value in values or () for word in re.split("[:,]", value) if (name := word.strip())
    ]
    for directory in directories:
        if complaint := _why_not_a_directory(directory):
            raise BadInput(
                Code.BAD_FLAG,
                f"--driver-search-path (the chart's driverSearchPath) has {directory!r}, which {complaint}",
                "Name each directory in full, as if the driver root were /, such as /opt/nvidia/lib64",
            )
    return tuple(dict.fromkeys(posixpath.normpath("/" + directory.lstrip("/")) for directory in directories))


def _why_not_a_directory(directory: str) -> str | None:
    if not directory.startswith("/"):
        return "does not begin with /"
    if ".." in directory.split("/"):
        return "has .. in it"
    if re.search(r"[*?]", directory):
        return "has a wildcard"
    if re.search(r" /|[\x00-\x1f]", directory):
        return "is not one path; separate paths with : or ,"
    return "names a library, not its directory" if re.search(r"/lib[^/]*\.so(\.\d+)*$", directory) else None


def simulation_directory(plugins_directory: Path) -> Path:
    """Return the directory in which an agent keeps the state of its simulated GPUs."""
    return plugins_directory / DRIVER_NAME / "fake-gpu"
