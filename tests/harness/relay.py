"""Carries connections from a loopback port of the test process to a port in another network namespace."""

import ctypes
import os
import socket
import threading
from contextlib import suppress
from pathlib import Path

CLONE_NEWNET = 0x40000000


class Relay:
    def __init__(self, network: Path, inner_port: int) -> None:
        self._network, self._inner_port = network, inner_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._thread = threading.Thread(target=self._accept, name="relay", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop accepting. Open connections end with the server they lead to."""
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()

    def _accept(self) -> None:
        _move_this_thread_to(self._network)
        with suppress(OSError):
            while True:
                outer, _ = self._listener.accept()
                # A thread starts in the namespace of the one that made it.
                threading.Thread(target=self._serve, args=(outer,), name="relay", daemon=True).start()

    def _serve(self, outer: socket.socket) -> None:
        with outer, suppress(OSError), socket.create_connection(("127.0.0.1", self._inner_port)) as inner:
            upstream = threading.Thread(target=_copy, args=(outer, inner), name="relay", daemon=True)
            upstream.start()
            _copy(inner, outer)
            upstream.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)  # Also wakes the copy that runs the other way.


def _move_this_thread_to(network: Path) -> None:
    with network.open() as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(network))
