"""Runs a gRPC server on Unix sockets, and opens channels to such sockets."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message import Message

from core.errors import BadInput, Code, Unreachable

_LONGEST_SOCKET_PATH_BYTES = 107
# This is shorter than the 30 s that Kubernetes gives a pod to stop.
_GRACE_SECONDS = 20

Services = Mapping[str, "dict[str, grpc.RpcMethodHandler[Any, Any]]"]
"""The keys are the service's name, and then the method's."""
Meter = Callable[[str], AbstractContextManager[object]]
"""A meter wraps one request, given the name of its operation."""


def unmetered(_operation: str) -> AbstractContextManager[object]:
    return nullcontext()


def unary(
    handle: Callable[[Any], Message], request: type[Message], threads: ThreadPoolExecutor | None = None
) -> "grpc.RpcMethodHandler[Any, Any]":
    """Return a handler for a unary call. With `threads`, it runs on those instead of the server's own."""

    def behaviour(message: Message, _context: grpc.ServicerContext) -> Message:
        return handle(message)

    behaviour.experimental_thread_pool = threads  # type: ignore[attr-defined]
    return grpc.unary_unary_rpc_method_handler(
        behaviour, request.FromString, lambda it: it.SerializeToString()
    )


def require_bindable(path: Path) -> None:
    if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH_BYTES:
        cause = f"The socket path {path} is over Linux's limit of {_LONGEST_SOCKET_PATH_BYTES} bytes"
        raise BadInput(Code.BAD_FLAG, cause, "Give shorter kubelet directory paths")


def channel_to(path: Path) -> grpc.Channel:
    # grpcio would send the escaped path as the authority, which strict servers refuse.
    return grpc.insecure_channel(f"unix:{path}", [("grpc.default_authority", "localhost")])


class SocketServer:
    """Serves gRPC on Unix sockets. They share one server, since an idle one wakes five times a second."""

    def __init__(
        self,
        paths: Sequence[Path],
        services: Services,
        workers: int,
        end_streams: Callable[[], None] = lambda: None,
    ) -> None:
        self._paths = paths
        self._services = services
        self._workers = workers
        self._end_streams = end_streams
        self._server: grpc.Server | None = None

    @property
    def is_serving(self) -> bool:
        return self._server is not None and all(path.exists() for path in self._paths)

    def start(self) -> None:
        """Serve on new sockets, in place of any that are there."""
        self.stop()
        server = grpc.server(ThreadPoolExecutor(self._workers, thread_name_prefix=self._paths[0].stem))
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(name, methods) for name, methods in self._services.items()]
        )
        self._server = server
        try:
            for path in self._paths:
                _bind(server, path)
        except Unreachable:
            server.start()  # Only a server that has started releases its sockets.
            self.stop()
            raise
        server.start()

    def stop(self) -> None:
        """Finish the calls under way. gRPC removes the sockets."""
        if self._server:
            stopped = self._server.stop(_GRACE_SECONDS)
            self._end_streams()
            stopped.wait()
            self._server = None


def _bind(server: grpc.Server, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o750)
        path.unlink(missing_ok=True)
        server.add_insecure_port(f"unix:{path}")
    except (OSError, RuntimeError) as error:
        cause = f"The socket {path} cannot be made: {getattr(error, 'strerror', None) or error}"
        raise Unreachable(
            Code.DISK_FAILED, cause, "Run as root, or give other kubelet directory paths"
        ) from error
