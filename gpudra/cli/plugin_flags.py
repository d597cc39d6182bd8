"""The flags and variables of NVIDIA's device plugin, each of which overrides a key of the config file."""

import functools
import inspect
from collections.abc import Callable
from itertools import zip_longest
from typing import Annotated, Any, NamedTuple

from typer import Option
from typer.core import TyperCommand

_BOOL = "true|false"


class _Flag(NamedTuple):
    key: str
    """This is the key's path under `flags`, except that `imex` is at the top level."""
    names: str
    variables: str
    metavar: str
    help: str | None = None
    """A flag without help is hidden. It is accepted, with a warning, so that existing manifests start."""


# fmt: off
PLUGIN_FLAGS = (
    _Flag("failOnInitError", "--fail-on-init-error", "FAIL_ON_INIT_ERROR", _BOOL,
          "Whether a node whose GPU driver does not work is not Ready. Default: true."),
    _Flag("plugin.passDeviceSpecs", "--pass-device-specs", "PASS_DEVICE_SPECS", _BOOL,
          "Tell the kubelet each GPU's device nodes, as the CPU manager needs. Default: false."),
    _Flag("plugin.deviceListStrategy", "--device-list-strategy", "DEVICE_LIST_STRATEGY", "LIST",
          "Any of envvar, volume-mounts, cdi-annotations and cdi-cri. Default: the agent chooses one for the "
          "node, which `gpudra status` shows; see docs/guides/runtimes.md."),
    _Flag("plugin.deviceIDStrategy", "--device-id-strategy", "DEVICE_ID_STRATEGY", "uuid|index",
          "How GPUs are named to the runtime. Default: uuid."),
    _Flag("plugin.sharedDevicesAllocationPolicy", "--shared-devices-allocation-policy",
          "SHARED_DEVICES_ALLOCATION_POLICY", "distributed|packed",
          "Whether replicas come from the idlest GPU or the busiest. Default: distributed."),
    _Flag("plugin.cdiAnnotationPrefix", "--cdi-annotation-prefix", "CDI_ANNOTATION_PREFIX", "PREFIX",
          "For cdi-annotations. Default: cdi.k8s.io/."),
    _Flag("migStrategy", "--mig-strategy", "MIG_STRATEGY", "none|single|mixed",
          "How the device-plugin API names MIG devices. Default: none, which does not offer them."),
    _Flag("gdsEnabled", "--gds-enabled", "GDS_ENABLED", _BOOL,
          "Give every GPU container the devices of GPUDirect Storage. Default: false."),
    _Flag("gdrcopyEnabled", "--gdrcopy-enabled", "GDRCOPY_ENABLED", _BOOL,
          "Give every GPU container GDRCopy's device. Default: false."),
    _Flag("mofedEnabled", "--mofed-enabled", "MOFED_ENABLED", _BOOL,
          "Give every GPU container all of the node's RDMA devices. Default: false."),
    _Flag("imex.channelIDs", "--imex-channel-ids", "IMEX_CHANNEL_IDS", "LIST",
          "Give every GPU container these IMEX channels, of which there is only 0. Default: none."),
    _Flag("imex.required", "--imex-required", "IMEX_REQUIRED", _BOOL,
          "Offer no GPU while one of those channels is missing. Default: false."),
    _Flag("mpsRoot", "--mps-root", "MPS_ROOT", "PATH"),
    _Flag("nvidiaDevRoot", "--nvidia-dev-root --dev-root", "NVIDIA_DEV_ROOT", "PATH"),
    _Flag("deviceDiscoveryStrategy", "--device-discovery-strategy", "DEVICE_DISCOVERY_STRATEGY", "NAME"),
    _Flag("useNodeFeatureAPI", "--use-node-feature-api", "GFD_USE_NODE_FEATURE_API USE_NODE_FEATURE_API",
          _BOOL),
    _Flag("gfd.oneshot", "--oneshot", "GFD_ONESHOT", _BOOL),
    _Flag("gfd.noTimestamp", "--no-timestamp", "GFD_NO_TIMESTAMP", _BOOL),
    _Flag("gfd.sleepInterval", "--sleep-interval", "GFD_SLEEP_INTERVAL", "DURATION"),
    _Flag("gfd.outputFile", "--output-file", "GFD_OUTPUT_FILE", "PATH"),
    _Flag("gfd.machineTypeFile", "--machine-type-file", "GFD_MACHINE_TYPE_FILE", "PATH"),
)
# fmt: on


def with_plugin_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to a command, whose parameter `overrides` receives the given ones by config key."""
    signature = inspect.signature(command)
    own = [parameter for parameter in signature.parameters.values() if parameter.name != "overrides"]
    added = {flag: _parameter(flag) for flag in PLUGIN_FLAGS}

    @functools.wraps(command)
    def with_overrides(**arguments: Any) -> None:
        given = {flag.key: _text(arguments.pop(parameter.name)) for flag, parameter in added.items()}
        command(**arguments, overrides={key: text for key, text in given.items() if text})

    with_overrides.__signature__ = signature.replace(parameters=[*own, *added.values()])  # type: ignore[attr-defined]
    return with_overrides


class GoStyleCommand(TyperCommand):
    """Lets a boolean flag stand alone or take `=false`, as Go's flags can and typer's cannot."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        switches = {flag.names for flag in PLUGIN_FLAGS if flag.metavar == _BOOL}
        spelt_out = [
            f"{word}=true" if word in switches and following.startswith("-") else word
            for word, following in zip_longest(args, args[1:], fillvalue="-")
        ]
        return super().parse_args(ctx, spelt_out)


def _parameter(flag: _Flag) -> inspect.Parameter:
    option = Option(
        *flag.names.split(),
        envvar=flag.variables.split(),
        metavar=flag.metavar,
        help=flag.help,
        hidden=flag.help is None,
    )
    # A list may be given as one flag with commas, or by repeating the flag.
    kind = list[str] | None if flag.metavar == "LIST" else str | None
    name = f"plugin_flag_{flag.key.replace('.', '_').lower()}"
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
    )


def _text(value: str | list[str] | None) -> str | None:
    return ",".join(value) if isinstance(value, list) else value
