"""Serves the DRA plugin's sockets, and keeps the plugin registered with the kubelet."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from adapters.grpc.dra import API_VERSIONS, HEALTH_SERVICES, HealthStream
from adapters.grpc.protos import registration_pb2 as wire
from adapters.grpc.server import Services, SocketServer, channel_to, unary
from core.errors import Code, Problem, Unreachable, bug
from core.model.resource_slice import DRIVER_NAME

_log = logging.getLogger(__name__)

_SERVICE = "pluginregistration.Registration"
_SELF_CHECK_SECONDS = 5
_NEIGHBOUR_CHECK_SECONDS = 1
# This is enough that claims waiting for one slow GPU leave threads for the others.
_WORKERS = 64


class Registration:
    """Serves the DRA socket, and the registration socket through which the kubelet finds it."""

    def __init__(self, socket: Path, dra_socket: Path, dra: Services, health: HealthStream) -> None:
        # The kubelet waits only a second for GetInfo, however busy prepare is.
        own_threads = ThreadPoolExecutor(2, thread_name_prefix="registration")
        methods = {
            "GetInfo": unary(self._get_info, wire.InfoRequest, own_threads),
            "NotifyRegistrationStatus": unary(self._notify, wire.RegistrationStatus, own_threads),
        }
        services = {**dra, **health.services(), _SERVICE: methods}
        # The kubelet calls as soon as it sees the registration socket, so that comes last.
        self._server = SocketServer([dra_socket, socket], services, _WORKERS, health.close)
        self._socket = socket
        self._dra_socket = dra_socket
        self._refusal: str | None = None
        self.confirmed = False
        self.on_answer: Callable[[], None] = lambda: None

    def reconcile(self) -> None:
        """Start serving if needed. Raise a refusal by the kubelet; the next call then registers again."""
        if (refusal := self._refusal) is not None:
            self._refusal = None
            self._server.stop()
            cause = f"The kubelet refused to register the driver: {refusal}"
            raise Unreachable(
                Code.REGISTRATION_FAILED, cause, "Check that it is 1.32 or newer with DRA enabled"
            )
        if not self._server.is_serving:
            self.stop()
            self._server.start()
            _log.info("Waiting for the kubelet to find %s", self._socket)

    @property
    def problem(self) -> Problem | None:
        if self.confirmed:
            return None
        cause = f"The kubelet has not registered the driver at {self._socket}"
        return Problem(
            Code.REGISTRATION_FAILED, cause, "Check that it runs, has DRA, and watches that directory"
        )

    def check_liveness(self) -> Problem | None:
        """Call the registration socket as the kubelet would, and return a problem if it does not answer."""
        if not self._server.is_serving:
            return None
        try:
            _ask_for_info(self._socket, _SELF_CHECK_SECONDS)
        except grpc.RpcError as error:
            return bug(ConnectionError(f"{self._socket} does not answer: {error.code().name}"))
        return None

    def stop(self) -> None:
        self.confirmed = False
        self._server.stop()

    def _get_info(self, _request: wire.InfoRequest) -> wire.PluginInfo:
        return wire.PluginInfo(
            type="DRAPlugin",
            name=DRIVER_NAME,
            endpoint=str(self._dra_socket),
            supported_versions=[*(f"{version}.DRAPlugin" for version in API_VERSIONS), *HEALTH_SERVICES],
        )

    def _notify(self, status: wire.RegistrationStatus) -> wire.RegistrationStatusResponse:
        self.confirmed = status.plugin_registered
        self._refusal = None if status.plugin_registered else status.error
        if self.confirmed:
            _log.info("Registered with the kubelet")
        self.on_answer()
        return wire.RegistrationStatusResponse()


def is_served_by_gpudra(dra_socket: Path) -> bool:
    """Return whether an agent serves the socket. NVIDIA's driver does not answer GetInfo on this one."""
    try:
        _ask_for_info(dra_socket, _NEIGHBOUR_CHECK_SECONDS)
    except grpc.RpcError:
        return False
    return True


def _ask_for_info(socket: Path, timeout_seconds: float) -> None:
    with channel_to(socket) as channel:
        get_info = channel.unary_unary(
            f"/{_SERVICE}/GetInfo", wire.InfoRequest.SerializeToString, wire.PluginInfo.FromString
        )
        get_info(wire.InfoRequest(), timeout=timeout_seconds)
