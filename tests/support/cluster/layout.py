"""What the control plane and the worker agree on: names, addresses, directories and feature gates."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .clusters import gates_to_pass
from .release import gates_off_by_default

NODE_NAME = "node-1"
NODE_IP = "10.200.0.1"
SERVICE_RANGE = "10.96.0.0/24"
API_SERVICE_IP = "10.96.0.1"
API_PORT = 443
POD_RANGE = "10.244.0.0/22"


@dataclass
class Layout:
    version: str
    feature_gates: Mapping[str, bool]
    bin: Path
    directory: Path
    cgroup: Path

    @property
    def minor(self) -> int:
        return int(self.version.split(".")[1])

    @property
    def logs(self) -> Path:
        return self.directory / "logs"

    @property
    def gates(self) -> dict[str, bool]:
        """The gates for every component. DRA is beta, and so off by default, in 1.32 and 1.33."""
        dra = {"DynamicResourceAllocation": True} if self.minor >= 32 else {}
        return gates_to_pass({**dra, **self.feature_gates}, gates_off_by_default(self.bin))

    @property
    def kubelet_gates(self) -> dict[str, bool]:
        # With this gate the kubelet carries on when it may not change a limit or read the kernel's log.
        return gates_to_pass({"KubeletInUserNamespace": True}, gates_off_by_default(self.bin)) | self.gates

    def kubeconfig(self, name: str) -> Path:
        return self.directory / f"{name}.kubeconfig"

    def environment(self, kubeconfig: str) -> dict[str, str]:
        """The test process's environment, less whatever could lead a program to another cluster."""
        foreign = ("KUBE", "HELM_", "CONTAINERD_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
        return {
            **{name: value for name, value in os.environ.items() if not name.upper().startswith(foreign)},
            **{f"HELM_{kind}_HOME": str(self.directory / "helm") for kind in ("CACHE", "CONFIG", "DATA")},
            "PATH": f"{self.bin}:{os.environ['PATH']}",
            "KUBECONFIG": str(self.kubeconfig(kubeconfig)),
            "KUBECACHEDIR": str(self.directory / "kubectl-cache"),
            "NODE_NAME": NODE_NAME,
        }


def switches(values: Mapping[str, bool]) -> str:
    return ",".join(f"{name}={str(on).lower()}" for name, on in values.items())
