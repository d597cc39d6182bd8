"""The keys that NVIDIA's plugin acts on and gpudra does not. None is passed over in silence."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from adapters.files.config_overrides import value_at
from core.documents import Fault, FieldPath


class _Gap(NamedTuple):
    reason: str
    remedy: str = "Remove it"

    def at(self, path: FieldPath) -> Fault:
        return Fault(path, f"has no effect: {self.reason}", self.remedy)


def _lacking(feature: str) -> _Gap:
    return _Gap(f"gpudra does not support {feature}", "Remove it, or keep NVIDIA's plugin on such nodes")


def _fixed_at_start(flag: str, chart_value: str) -> _Gap:
    return _Gap(
        "the driver's paths are mounts, which cannot change while the agent runs",
        f"Remove it, and set {flag} or the chart's {chart_value}",
    )


_LABELS = _Gap("gpudra writes the labels on the Node itself, whenever they change")
_GFD_FILE = "/etc/kubernetes/node-feature-discovery/features.d/gfd"

# Each key, why it has no effect, and the values that lose nothing by that: mostly NVIDIA's defaults.
_GAPS: dict[str, tuple[_Gap, tuple[object, ...]]] = {
    "flags.mpsRoot": (_Gap("MPS keeps its files in the agent's state folder"), ("", "/run/nvidia/mps")),
    "flags.nvidiaDriverRoot": (_fixed_at_start("--nvidia-driver-root", "nvidiaDriverRoot"), ("", "/")),
    "flags.nvidiaDevRoot": (_Gap("gpudra finds the device nodes itself, from the driver root"), ("", "/")),
    "flags.deviceDiscoveryStrategy": (_lacking("Tegra"), ("auto", "nvml")),
    "flags.useNodeFeatureAPI": (_LABELS, (True,)),
    "flags.plugin.nvidiaCTKPath": (
        _fixed_at_start("--nvidia-cdi-hook-path", "nvidiaCDIHookPath"),
        ("", "/usr/bin/nvidia-ctk"),
    ),
    "flags.plugin.containerDriverRoot": (
        _fixed_at_start("--container-driver-root", "nvidiaDriverRoot"),
        ("", "/driver-root"),
    ),
    "flags.gfd.oneshot": (_LABELS, (False,)),
    "flags.gfd.sleepInterval": (_LABELS, ("60s", "1m", "1m0s")),
    "flags.gfd.outputFile": (_LABELS, (_GFD_FILE,)),
    "flags.gfd.machineTypeFile": (
        _Gap("gpudra reads the machine's type from DMI only"),
        ("/sys/class/dmi/id/product_name",),
    ),
}


def unsupported_keys(data: Any) -> Iterator[Fault]:
    for key, (gap, harmless) in _GAPS.items():
        path = tuple(key.split("."))
        if value_at(data, path) not in (None, *harmless):
            yield gap.at(path)
    if value_at(data, ("imex", "required")) and not value_at(data, ("imex", "channelIDs")):
        yield _Gap("no channel is named", "Set imex.channelIDs to [0], or remove it").at(("imex", "required"))
