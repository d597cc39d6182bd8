"""A gRPC server on a Unix socket."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import Message

from core.problems import BadInput, Code, Unreachable

_LONGEST_SOCKET_PATH_BYTES = 107
# Shorter than the 30 s that Kubernetes gives a pod to stop.
_GRACE_SECONDS = 20

Meter = Callable[[str], AbstractContextManager[object]]
"""Wraps one request, given the name of its operation."""


def unmetered(_operation: str) -> AbstractContextManager[object]:
    return nullcontext()


def unary(handle: Callable[[Any], Message], request: type[Message]) -> "grpc.RpcMethodHandler[Any, Any]":
    return grpc.unary_unary_rpc_method_handler(
        lambda message, _context: handle(message), request.FromString, lambda reply: reply.SerializeToString()
    )


def require_bindable(path: Path) -> None:
    if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH_BYTES:
        cause = f"The socket path {path} is over Linux's limit of {_LONGEST_SOCKET_PATH_BYTES} bytes"
        raise BadInput(Code.BAD_FLAG, cause, "Give shorter kubelet directory paths")


def channel_to(path: Path) -> grpc.Channel:
    # grpcio would send the escaped path as the authority, which strict servers refuse.
    return grpc.insecure_channel(f"unix:{path}", [("grpc.default_authority", "localhost")])


class Endpoint:
    def __init__(
        self,
        path: Path,
        services: Mapping[str, "dict[str, grpc.RpcMethodHandler[Any, Any]]"],
        workers: int,
        end_streams: Callable[[], None] = lambda: None,
    ) -> None:
        self._end_streams = end_streams
        self.path = path
        self._services = services
        self._workers = workers
        self._server: grpc.Server | None = None

    @property
    def is_serving(self) -> bool:
        return self._server is not None and self.path.exists()

    def start(self) -> None:
        """Serve on a new socket, in place of any that is there."""
        self.stop()
        server = grpc.server(ThreadPoolExecutor(self._workers, thread_name_prefix=self.path.stem))
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(name, methods) for name, methods in self._services.items()]
        )
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o750)
            self.path.unlink(missing_ok=True)
            server.add_insecure_port(f"unix:{self.path}")
        except (OSError, RuntimeError) as error:
            cause = f"The socket {self.path} cannot be made: {getattr(error, 'strerror', None) or error}"
            raise Unreachable(
                Code.DISK_FAILED, cause, "Run as root, or give other kubelet directory paths"
            ) from error
        server.start()
        self._server = server

    def stop(self) -> None:
        """Finish the calls under way. gRPC removes the socket."""
        if self._server:
            stopped = self._server.stop(_GRACE_SECONDS)
            self._end_streams()
            stopped.wait()
            self._server = None
