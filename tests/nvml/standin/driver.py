"""The kernel's side of the stand-in: serves the C library's calls from a simulated machine, or fails them."""

import select
import socket
import socketserver
import struct
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from adapters.fake_gpu.machine import Machine
from adapters.fake_gpu.state import MachineState
from core.problems import NotSupported

from .nvml import COMPUTE_MODES, QUERIES, Fails, Status, numbers, text
from .smi import nvidia_smi

CRASH, HANG = -1, -2
_START_EVEN_WITHOUT_CARDS = 1


class Call(NamedTuple):
    pid: int
    name: str
    """Without its nvml or nvmlDevice prefix."""
    card: int | None


@dataclass
class _Client:
    line: socket.socket
    found: MachineState
    """NVML counts the cards once, and does not survive a reload of the driver."""
    attached: dict[int, Callable[[], None]] = field(default_factory=dict)

    def close(self) -> None:
        self.line.close()
        for detach in self.attached.values():
            detach()


class Driver:
    def __init__(self, machine: Machine) -> None:
        self.calls: list[Call] = []
        self._machine = machine
        self._lock = threading.RLock()
        self._clients: dict[int, _Client] = {}
        self._faults: dict[tuple[str, int | None], tuple[int, bytes]] = {}
        self._stopping = threading.Event()
        self._folder = tempfile.TemporaryDirectory()  # A socket's path is limited to 108 bytes.
        self.socket = Path(self._folder.name, "driver")
        self._server = socketserver.ThreadingUnixStreamServer(str(self.socket), self._serve)
        self._server.shutdown_request = socket.socket.close
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def fail(self, name: str, status: int, *, card: int | None = None, stores: bytes = b"") -> None:
        """`name` is as in `Call`, or "nvidia-smi", or "*". `status` may be HANG or CRASH."""
        self._faults[name, card] = status, stores

    def mend(self) -> None:
        """Calls that hang already go on hanging."""
        self._faults.clear()

    def clients(self) -> dict[int, set[int]]:
        """For each living process that has started NVML, the cards that it holds."""
        with self._lock:
            for pid, client in list(self._clients.items()):
                if select.select([client.line], [], [], 0)[0]:
                    self._clients.pop(pid).close()
            return {pid: set(client.attached) for pid, client in self._clients.items()}

    def stop(self) -> None:
        self._stopping.set()
        self._server.shutdown()
        self._server.server_close()
        for client in self._clients.values():
            client.close()
        self._folder.cleanup()

    def _serve(self, line: socket.socket, *_: object) -> None:
        pid, _, _ = struct.unpack("3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        with line.makefile() as requests, suppress(ConnectionError):
            if words := requests.readline().split():
                name, card, *args = words
                name = name.removeprefix("nvml").removeprefix("Device")
                status, stored = self._reply(Call(pid, name, None if card == "-1" else int(card)), args, line)
                line.sendall(struct.pack("2i", status, len(stored)) + stored)

    def _reply(self, call: Call, args: list[str], line: socket.socket) -> tuple[int, bytes]:
        self.calls.append(call)
        keys = [(name, card) for name in (call.name, "*") for card in (call.card, None)]
        if fault := next(filter(None, map(self._faults.get, keys)), None):
            if fault[0] == HANG:
                self._stopping.wait()
            return fault
        with self._lock:
            self.clients()
            try:
                return Status.SUCCESS, self._answer(call, args, line)
            except Fails as failure:
                return failure.status, failure.stored

    def _answer(self, call: Call, args: list[str], line: socket.socket) -> bytes:
        if call.name == "nvidia-smi":
            status, output = nvidia_smi(self._machine, args)
            raise Fails(status, text(output))
        state = self._machine.state()
        if not state.driver_loaded:
            raise Fails(Status.DRIVER_NOT_LOADED)
        if call.name == "InitWithFlags":
            _check_start(state, flags=int(args[0]), library_version=args[1])
            self._clients[call.pid] = _Client(line.dup(), state)
            return b""
        client = self._clients.get(call.pid)
        if not client or client.found.driver_loads != state.driver_loads:
            raise Fails(Status.UNINITIALIZED)
        if call.card is None:
            return _about_system(call.name, client.found)
        return self._about_card(call, int(args[0]), client, state)

    def _about_card(self, call: Call, argument: int, client: _Client, state: MachineState) -> bytes:
        if call.card >= len(client.found.cards):
            raise Fails(Status.INVALID_ARGUMENT)
        uuid = client.found.cards[call.card].hardware.uuid
        card = next((card for card in state.cards if card.hardware.uuid == uuid), None)
        if not card or card.lost:
            raise Fails(Status.GPU_IS_LOST)
        if call.name == "GetHandleByIndex_v2":
            if call.card not in client.attached:
                client.attached[call.card] = self._machine.attach(uuid)
            return struct.pack("P", call.card + 1)
        if call.name != "SetComputeMode":
            return QUERIES[call.name](card, argument)
        try:
            self._machine.set_compute_mode(uuid, COMPUTE_MODES[argument])
        except NotSupported:
            raise Fails(Status.NOT_SUPPORTED) from None
        return b""


def _check_start(state: MachineState, flags: int, library_version: str) -> None:
    if library_version != state.driver_version:
        raise Fails(Status.LIB_RM_VERSION_MISMATCH)
    if not state.cards and not flags & _START_EVEN_WITHOUT_CARDS:
        raise Fails(Status.DRIVER_NOT_LOADED)


def _about_system(name: str, state: MachineState) -> bytes:
    major, minor = state.cuda_version
    return {
        "GetCount_v2": numbers(len(state.cards)),
        "SystemGetDriverVersion": text(state.driver_version),
        "SystemGetCudaDriverVersion": numbers(major * 1000 + minor * 10),
    }[name]
