"""Asks the container runtime for the config that it is running with.

The answers can hold registry passwords, so nothing of them is logged or quoted.
"""

import json
import socket
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from http.client import HTTPConnection, HTTPException
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

import grpc

from adapters.grpc.protos import cri_pb2 as wire
from adapters.grpc.server import channel_to
from core.ports.container_runtime import CONTAINERD, CRI_O, RuntimeInfo, RuntimeUnknown

_DEADLINE_SECONDS = 3
# These add no device by themselves. Any other program may be a wrapper around NVIDIA's.
_PLAIN_PROGRAMS = ("runc", "crun", "youki")
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


class HostFiles(Protocol):
    """Finds the runtime's socket and files on the host. A path that is given as text is the host's."""

    def configured_socket(self) -> Path | None:
        """Return the runtime's socket, if the operator or the kubelet names it."""

    def usual_sockets(self) -> Sequence[Path]: ...

    def holds_our_specs(self, directory: str) -> bool: ...

    def mentions_nvidia(self, path: str) -> bool:
        """Return whether the file, or a JSON file in the directory, mentions NVIDIA."""


class CriRuntime:
    """Finds the kubelet's container runtime, and reads its CDI settings and runtime handlers."""

    def __init__(self, host: HostFiles, deadline_seconds: float = _DEADLINE_SECONDS) -> None:
        self._host = host
        self._deadline_seconds = deadline_seconds

    def describe(self, runtime_version: str) -> RuntimeInfo:
        if named := self._host.configured_socket():
            return self._with_config(named, self._version(named))
        if not runtime_version:
            raise RuntimeUnknown("The kubelet has not said which container runtime it uses")
        wanted = RuntimeInfo.named(runtime_version)
        for path, found in self._answering():
            if found == wanted:
                return self._with_config(path, found)
        raise RuntimeUnknown(f"No socket of {wanted}, which the kubelet uses, was found")

    def describe_without_node(self) -> RuntimeInfo:
        """Describe the runtime without a Node to name it. One found at a usual path must be the only one."""
        named = self._host.configured_socket()
        found = [(named, self._version(named))] if named else list(self._answering())
        if len(found) != 1:
            how_many = "Several container runtimes answer" if found else "No container runtime answers"
            raise RuntimeUnknown(f"{how_many} at the usual places")
        return self._with_config(*found[0])

    def _answering(self) -> Iterator[tuple[Path, RuntimeInfo]]:
        for path in self._host.usual_sockets():
            # Docker's own containerd, for one, has CRI turned off.
            with suppress(RuntimeUnknown):
                yield path, self._version(path)

    def _version(self, path: Path) -> RuntimeInfo:
        answer = self._call(path, "Version", wire.VersionRequest(), wire.VersionResponse)
        return RuntimeInfo(answer.runtime_name, answer.runtime_version)

    def _with_config(self, path: Path, runtime: RuntimeInfo) -> RuntimeInfo:
        """Add the runtime's config. An unknown runtime, or an answer of another shape, adds nothing."""
        try:
            if runtime.name == CONTAINERD:
                status = self._call(path, "Status", wire.StatusRequest(verbose=True), wire.StatusResponse)
                return self._containerd(runtime, json.loads(status.info["config"]))
            if runtime.name == CRI_O:
                return self._cri_o(runtime, tomllib.loads(self._cri_o_config(path))["crio"]["runtime"])
        except _MALFORMED:
            pass
        return runtime

    def _containerd(self, runtime: RuntimeInfo, config: dict[str, Any]) -> RuntimeInfo:
        section = config["containerd"]
        handlers = {name: self._containerd_handler(it) for name, it in section["runtimes"].items()}
        # Newer releases take null for on, and will drop the setting. Releases before 1.7 lack both keys.
        enabled = config.get("enableCDI") is not False and "cdiSpecDirs" in config
        runtime = replace(runtime, handlers=handlers, default_handler=str(section["defaultRuntimeName"]))
        return self._with_cdi(runtime, enabled, config.get("cdiSpecDirs") or ())

    def _containerd_handler(self, handler: dict[str, Any]) -> bool | None:
        """Return whether the handler runs NVIDIA's runtime, or None if that cannot be known."""
        options = {key.lower(): value for key, value in (handler.get("options") or {}).items()}
        has_runc_type = handler["runtimeType"].startswith("io.containerd.runc.")
        is_runc_shim = has_runc_type and not handler.get("runtimePath")
        nvidia = _is_nvidia(options.get("binaryname") or ("runc" if is_runc_shim else ""))
        base_spec = handler.get("baseRuntimeSpec")
        if not nvidia and base_spec and self._host.mentions_nvidia(base_spec):
            return None
        return nvidia

    def _cri_o(self, runtime: RuntimeInfo, config: dict[str, Any]) -> RuntimeInfo:
        # NVIDIA's OCI hook serves every handler, but only the containers that its own conditions pick.
        hooked = any(map(self._host.mentions_nvidia, config.get("hooks_dir") or ()))
        found = {name: _is_nvidia(it.get("runtime_path") or name) for name, it in config["runtimes"].items()}
        handlers = {name: None if hooked and not nvidia else nvidia for name, nvidia in found.items()}
        runtime = replace(runtime, handlers=handlers, default_handler=str(config["default_runtime"]))
        return (
            self._with_cdi(runtime, True, config["cdi_spec_dirs"]) if "cdi_spec_dirs" in config else runtime
        )

    def _with_cdi(self, runtime: RuntimeInfo, enabled: bool, directories: Iterable[object]) -> RuntimeInfo:
        spec_dirs = tuple(map(str, directories))
        reads = any(map(self._host.holds_our_specs, spec_dirs))
        return replace(runtime, cdi_enabled=enabled, spec_dirs=spec_dirs, reads_our_specs=reads)

    def _call(self, path: Path, method: str, request: Any, response: Any) -> Any:
        try:
            # A channel that was kept would back off for up to two minutes after the runtime's restart.
            with channel_to(path) as channel:
                call = channel.unary_unary(
                    f"/runtime.v1.RuntimeService/{method}",
                    type(request).SerializeToString,
                    response.FromString,
                )
                return call(request, timeout=self._deadline_seconds)
        except grpc.RpcError as error:
            cause = f"The container runtime does not answer at {path}: {error.code().name}"
            raise RuntimeUnknown(cause) from error

    def _cri_o_config(self, path: Path) -> str:
        """Fetch CRI-O's config over HTTP on the same socket, since its Status call leaves the config out."""
        connection = HTTPConnection("localhost")
        try:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(self._deadline_seconds)
            connection.sock.connect(str(path))
            connection.request("GET", "/config")
            return connection.getresponse().read().decode()
        except (OSError, HTTPException) as error:
            raise RuntimeUnknown(f"CRI-O does not give its config at {path}") from error
        finally:
            connection.close()


def _is_nvidia(program: str) -> bool | None:
    """Return whether the program is NVIDIA's runtime, or None if it may be a wrapper around it."""
    name = PurePosixPath(program).name
    if "nvidia" in name:
        return True
    return False if name in _PLAIN_PROGRAMS else None
