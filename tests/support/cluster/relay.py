"""Carries connections from one loopback port to another, across network namespaces, and can go silent."""

import ctypes
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

CLONE_NEWNET = 0x40000000


class Relay:
    def __init__(self, network: Path | None, inner_port: int, listen_inside: bool = False) -> None:
        """`network` is that of `inner_port`, or None for the test's own."""
        self._network, self._inner_port = network, inner_port
        with ThreadPoolExecutor(1, initializer=self._enter_network if listen_inside else None) as thread:
            self._listener = thread.submit(socket.create_server, ("127.0.0.1", 0)).result()
        self.port: int = self._listener.getsockname()[1]
        self.connections = 0
        self._last_silent = 0
        self._thread = threading.Thread(target=self._accept, name="relay", daemon=True)
        self._thread.start()

    def go_silent(self) -> None:
        """Keep the open connections up but carry nothing, as a broken load balancer does. New ones work."""
        self._last_silent = self.connections

    def close(self) -> None:
        """Stop accepting. Open connections end with their server, and silent ones with their client."""
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()

    def _enter_network(self) -> None:
        if self._network:
            _move_this_thread_to(self._network)

    def _accept(self) -> None:
        self._enter_network()
        with suppress(OSError):
            while True:
                outer, _ = self._listener.accept()
                self.connections += 1
                # A thread starts in the namespace of the one that made it.
                arguments = outer, self.connections
                threading.Thread(target=self._serve, args=arguments, name="relay", daemon=True).start()

    def _serve(self, outer: socket.socket, number: int) -> None:
        def is_silent() -> bool:
            return number <= self._last_silent

        def carry_requests() -> None:
            _copy(outer, inner, is_silent)
            _hang_up(inner)

        with outer, suppress(OSError), socket.create_connection(("127.0.0.1", self._inner_port)) as inner:
            upstream = threading.Thread(target=carry_requests, name="relay", daemon=True)
            upstream.start()
            _copy(inner, outer, is_silent)
            if not is_silent():
                _hang_up(outer)
            upstream.join()


def _copy(source: socket.socket, sink: socket.socket, is_silent: Callable[[], bool]) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            if not is_silent():
                sink.sendall(data)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)  # Also wakes the copy that runs the other way.


def _move_this_thread_to(network: Path) -> None:
    with network.open() as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(network))
