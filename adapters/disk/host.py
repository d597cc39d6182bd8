"""Reads facts of the host: its container runtime's socket and config, its boot ID and its machine type."""

import os
import re
import socket
import struct
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from core.errors import Code, Problem, Unreachable

_ENDPOINT_FLAG = "--container-runtime-endpoint"
# The kubelet's config may be JSON or YAML.
_ENDPOINT_KEY = re.compile(
    r"""^[^#\n]*?\bcontainerRuntimeEndpoint["']?\s*:\s*["']?([^\s"',}]+)""", re.MULTILINE
)
# A distribution's own comes first, since Docker's containerd may be at the standard path beside it.
_USUAL_SOCKETS = (
    "/run/k3s/containerd/containerd.sock",  # Also RKE2.
    "/run/k0s/containerd.sock",
    "/run/containerd/containerd.sock",
    "/run/crio/crio.sock",
    "/run/cri-dockerd.sock",
    "/run/k3s/cri-dockerd/cri-dockerd.sock",
)
_MICROK8S = "/var/snap/microk8s/common"
_MAX_LINKS = 40
_CONNECT_SECONDS = 1

_CONTAINERD_CONFIG = Path("/etc/containerd/config.toml")
_CRI_PLUGINS = ("io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime")

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_MACHINE_TYPE = Path("/sys/class/dmi/id/product_name")


class RuntimeHost:
    """Finds the container runtime's socket on the host, and reads the files that its config names."""

    def __init__(
        self,
        root: Path,
        endpoint: str | None,
        kubelet_socket: Path,
        plugins_directory: Path,
        cdi_directory: Path,
    ) -> None:
        """This process sees the host's `/` at `root`. Only `endpoint` is a path on the host."""
        self._root = root
        self._endpoint = endpoint
        self._kubelet_socket = kubelet_socket
        self._plugins_directory = plugins_directory
        self._cdi_directory = cdi_directory

    def configured_socket(self) -> Path | None:
        endpoint = self._endpoint or self._kubelets_endpoint()
        return self._resolve(endpoint.removeprefix("unix://").removeprefix("unix:")) if endpoint else None

    def usual_sockets(self) -> Sequence[Path]:
        places = list(_USUAL_SOCKETS)
        if self._resolve(str(self._plugins_directory)).is_relative_to(self._resolve(_MICROK8S)):
            places.insert(0, f"{_MICROK8S}/run/containerd.sock")
        return [path for path in map(self._resolve, places) if os.path.exists(path)]  # noqa: PTH110

    def holds_our_specs(self, directory: str) -> bool:
        theirs = self._resolve(directory)
        with suppress(OSError, ValueError):
            if theirs.samefile(self._cdi_directory):
                return True
        # It may not have been made yet.
        return theirs == self._resolve(str(self._cdi_directory.absolute()))

    def mentions_nvidia(self, path: str) -> bool:
        files = [path]
        with suppress(OSError, ValueError):
            files += (f"{path}/{file.name}" for file in self._resolve(path).glob("*.json"))
        return any("nvidia" in self._read(file) for file in files)

    def _kubelets_endpoint(self) -> str | None:
        """Return the runtime endpoint in the kubelet's arguments or config files.

        There is none if the kubelet uses its default, or is part of a larger program, as under k3s.
        """
        arguments = _arguments_of_server(self._kubelet_socket)
        if endpoint := _option(arguments, _ENDPOINT_FLAG):
            return endpoint
        files = [config] if (config := _option(arguments, "--config")) else []
        if drop_ins := _option(arguments, "--config-dir"):
            with suppress(OSError):
                resolved = self._resolve(drop_ins)
                files += (
                    f"{drop_ins}/{file.relative_to(resolved)}" for file in sorted(resolved.rglob("*.conf"))
                )
        named = [endpoint for file in files for endpoint in _ENDPOINT_KEY.findall(self._read(file))]
        return named[-1] if named else None

    def _read(self, path: str) -> str:
        with suppress(OSError, ValueError):
            if (resolved := self._resolve(path)).is_file():
                return resolved.read_text(errors="replace")
        return ""

    def _resolve(self, path: str) -> Path:
        """Return where this process sees a path of the host.

        Links are followed as on the host: /var/run leads to its /run, not to ours.
        """
        done: list[str] = []
        ahead, links = path.split("/"), 0
        while ahead:
            if (name := ahead.pop(0)) == "..":
                del done[-1:]
            elif name not in ("", "."):
                target = _link_target(self._root.joinpath(*done, name)) if links < _MAX_LINKS else None
                if target is None:
                    done.append(name)
                else:
                    done = [] if target.startswith("/") else done
                    ahead, links = [*target.split("/"), *ahead], links + 1
        return self._root.joinpath(*done)


def _link_target(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        return str(path.readlink())
    return None


def _arguments_of_server(path: Path) -> list[str]:
    """Return the arguments of the process that listens on the socket.

    There are none from another PID namespace, where its PID reads as 0.
    """
    with suppress(OSError), socket.socket(socket.AF_UNIX) as client:
        client.settimeout(_CONNECT_SECONDS)
        client.connect(str(path))
        credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        pid, _, _ = struct.unpack("3i", credentials)
        return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
    return []


def _option(arguments: Sequence[str], flag: str) -> str | None:
    """Return the flag's last value, whether it is given as `--flag value` or `--flag=value`."""
    value = None
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if argument == flag:
            value = following
        elif argument.startswith(f"{flag}="):
            value = argument.partition("=")[2]
    return value


def cdi_problem(host_root: Path) -> Problem | None:
    """Return a problem if containerd's config file turns CDI off.

    `doctor --local` falls back on this when no runtime answers. A file that does not set it says nothing,
    since the default depends on containerd's version.
    """
    if (_containerd_cri(host_root) or {}).get("enable_cdi", True):
        return None
    return Problem(
        Code.CDI_DISABLED,
        f"CDI is not enabled in {_CONTAINERD_CONFIG}, so containerd would start pods without their GPUs",
        f'Set enable_cdi = true under [plugins."{_CRI_PLUGINS[0]}"], and restart containerd',
    )


def _containerd_cri(host_root: Path) -> dict[str, Any] | None:
    files, settings = _containerd_files(host_root), {}
    for config in files:
        for plugin in _CRI_PLUGINS:
            with suppress(KeyError, TypeError, ValueError):
                settings.update(config["plugins"][plugin])
    return settings if files else None


def _containerd_files(host_root: Path) -> list[dict[str, Any]]:
    main = _read_toml(host_root / _CONTAINERD_CONFIG.relative_to("/"))
    if main is None:
        return []
    patterns = [str(_CONTAINERD_CONFIG.parent / str(entry)).lstrip("/") for entry in main.get("imports", ())]
    imported = (
        _read_toml(path) for pattern in patterns if pattern for path in sorted(host_root.glob(pattern))
    )
    return [main, *filter(None, imported)]


def _read_toml(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        return tomllib.loads(path.read_text())
    return None


def read_boot_id() -> str:
    try:
        return _BOOT_ID.read_text().strip()
    except OSError as error:
        cause = f"{_BOOT_ID} cannot be read: {error.strerror}"
        raise Unreachable(Code.DISK_FAILED, cause, "Run this command on a Linux node") from error


def read_machine_type() -> str | None:
    with suppress(OSError):
        return _MACHINE_TYPE.read_text(errors="replace").strip()
    return None
