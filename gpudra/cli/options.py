"""The options and exit statuses that commands share.

An option's name and variable are NVIDIA's wherever the meaning is the same.
"""

from enum import IntEnum, StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from core.errors import BadInput, Code
from core.model.config import MigPolicy, MigStrategy, ServingApi
from core.model.duration import parse_duration
from gpudra.runtime import LogFormat, LogLevel


class Exit(IntEnum):
    """Lists the exit statuses, which scripts rely on."""

    SUCCESS = 0
    FAILURE = 1
    """The command ran, but the answer is no: a check failed, a pod waits, or a request was refused."""
    BAD_INPUT = 2
    UNREACHABLE = 3


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class WideFormat(StrEnum):
    """Lists the formats of a command whose text abridges long lists."""

    TEXT = "text"
    WIDE = "wide"
    JSON = "json"


class ApiFlag(StrEnum):
    AUTO = "auto"
    DRA = "dra"
    DEVICE_PLUGIN = "device-plugin"

    @property
    def serving_api(self) -> ServingApi | None:
        return None if self is ApiFlag.AUTO else ServingApi(self)


SPEC_HELP = (
    "MODEL[:COUNT][@mig[=PROFILE/...]], comma-separated, such as t4,h100:2; "
    "a cloud's instance type, such as p5.48xlarge; or a YAML file of custom GPUs."
)

Output = Annotated[Format, Option("--output", "-o", help="The form of the report.")]
WideOutput = Annotated[
    WideFormat, Option("--output", "-o", help="The form of the report. wide is text that abridges no list.")
]
Html = Annotated[
    Path | None,
    Option(
        "--html",
        metavar="FILE",
        readable=False,
        help="Also write the report as one page, with a map and charts.",
    ),
]
FakeGpusFlag = Annotated[
    str | None, Option(envvar="FAKE_GPUS", metavar="SPEC", help=f"Simulate these GPUs: {SPEC_HELP}")
]
StrictTuning = Annotated[
    bool,
    Option("--strict-tuning", envvar="STRICT_TUNING", help="Fail a claim whose time slice cannot be set."),
]
ConfigPath = Annotated[
    Path | None,
    Option(
        "--config", "--config-file", envvar="CONFIG_FILE", help="A config file, or a directory of named ones."
    ),
]
DefaultConfig = Annotated[
    str | None,
    Option(
        "--default-config",
        envvar="DEFAULT_CONFIG",
        metavar="NAME",
        help="The config for a node whose label names none.",
    ),
]
ApiChoice = Annotated[
    ApiFlag,
    Option("--api", envvar="GPUDRA_API", help="Which API serves the GPUs that have no rule of their own."),
]
Mig = Annotated[
    MigPolicy,
    Option(
        "--mig",
        envvar="GPUDRA_MIG",
        help="Offer existing MIG partitions, create them on demand, or follow nvidia.com/mig.config.",
    ),
]
MigStrategyChoice = Annotated[
    MigStrategy | None,
    Option("--mig-strategy", help="How the device-plugin API names MIG devices. It overrides the config."),
]
MigLayoutsPath = Annotated[
    Path | None,
    Option(
        "--mig-layouts",
        envvar="GPUDRA_MIG_LAYOUTS",
        metavar="FILE",
        help="MIG Manager's file of layouts, for --mig declared. It adds to the built-in layouts.",
    ),
]
Kubeconfig = Annotated[
    str | None,
    Option(
        envvar="KUBECONFIG", metavar="PATH", help="Default: the pod's service account, or ~/.kube/config."
    ),
]
Context = Annotated[
    str | None,
    Option("--context", metavar="NAME", help="The kubeconfig's context. Default: its current one."),
]
SimulatedNodes = Annotated[
    list[str] | None,
    Option(
        "--node", metavar="[NAME[:COPIES]=]SPEC", help=f"A node, or many alike; repeat for more. {SPEC_HELP}"
    ),
]
NodeLabels = Annotated[
    list[str] | None,
    Option(
        "--label",
        metavar="[NODE:]KEY=VALUE",
        help="Label the nodes, or one, as in nvidia.com/mig.config=all-1g.10gb; repeat for more.",
    ),
]
FleetFiles = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="A real fleet, as saved by `kubectl get -o yaml`; repeat for more."),
]
Recursive = Annotated[bool, Option("--recursive", "-R", help="Also read the subdirectories of a directory.")]
FailNodes = Annotated[
    list[str] | None,
    Option(
        metavar="NAME",
        help="Lose this node, or all of a --node's copies, once pods are placed; repeat for more.",
    ),
]
Rehearse = Annotated[
    bool,
    Option(
        "--rehearse", help="Apply --api, --mig and the like to a real fleet's nodes too, as --config does."
    ),
]
CopyCluster = Annotated[bool, Option("--cluster", help="Read a real fleet from its cluster.")]
KubeVersion = Annotated[
    str | None,
    Option(
        metavar="VERSION",
        help="Model this release's default features. Default: a real fleet's own, or the newest.",
    ),
]
PluginsDirectory = Annotated[
    Path,
    Option(
        "--kubelet-plugins-directory-path",
        envvar="KUBELET_PLUGINS_DIRECTORY_PATH",
        help="The kubelet's plugins directory. State is kept in its gpu.nvidia.com/.",
    ),
]
HostDriverRoot = Annotated[
    Path,
    Option(
        "--nvidia-driver-root",
        "--driver-root",
        envvar=["NVIDIA_DRIVER_ROOT", "HOST_DRIVER_ROOT"],
        help="The root of the NVIDIA driver's files, on the host.",
    ),
]
ContainerDriverRoot = Annotated[
    Path | None,
    Option(
        "--container-driver-root",
        "--driver-root-ctr-path",
        envvar=["DRIVER_ROOT_CTR_PATH", "CONTAINER_DRIVER_ROOT"],
        help="That root as this process sees it. Default: /driver-root if it exists, else the same.",
    ),
]
DriverSearchPath = Annotated[
    list[str] | None,
    Option(
        "--driver-search-path",
        envvar="DRIVER_SEARCH_PATH",
        metavar="DIR[:DIR...]",
        help="More directories inside the driver root that hold its libraries or programs. May be repeated.",
    ),
]
CdiRoot = Annotated[Path, Option(envvar="CDI_ROOT", help="Where the runtime reads CDI specs.")]
RuntimeEndpoint = Annotated[
    str | None,
    Option(
        envvar="CONTAINER_RUNTIME_ENDPOINT",
        metavar="SOCKET",
        help="The container runtime's socket on the host, as the kubelet has it. Default: look for it.",
    ),
]
HookPath = Annotated[
    Path | None,
    Option(
        "--nvidia-cdi-hook-path",
        "--nvidia-ctk-path",
        envvar=["NVIDIA_CDI_HOOK_PATH", "NVIDIA_CTK_PATH"],
        help="The host's nvidia-cdi-hook or nvidia-ctk. Default: look for it.",
    ),
]
HttpEndpoint = Annotated[
    str | None,
    Option(envvar="HTTP_ENDPOINT", metavar="[HOST]:PORT", help="Serve /healthz, /readyz and metrics here."),
]
MetricsPath = Annotated[str, Option(envvar="METRICS_PATH")]
DcgmMetrics = Annotated[
    bool,
    Option("--dcgm-metrics", envvar="DCGM_METRICS", help="Also serve dcgm-exporter's default metrics."),
]
LogFormatChoice = Annotated[LogFormat, Option(envvar="LOG_FORMAT")]
LogLevelChoice = Annotated[LogLevel, Option(envvar="LOG_LEVEL")]


def seconds_in(flag: str, duration: str) -> float:
    try:
        return parse_duration(duration)
    except ValueError as error:
        remedy = "Write it like 90s, 30m, 1h30m or 2d"
        raise BadInput(Code.BAD_FLAG, f"{flag} {duration!r} {error}", remedy) from error
