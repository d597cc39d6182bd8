"""Announces the DRA service to the kubelet, and keeps it announced."""

import logging
from collections.abc import Callable
from pathlib import Path

import grpc

from adapters.grpc.dra import API_VERSIONS
from adapters.grpc.endpoint import Endpoint, channel_to, unary
from adapters.grpc.health_feed import HEALTH_SERVICES
from adapters.grpc.protos import registration_pb2 as wire
from core.devices import DRIVER_NAME
from core.problems import Code, Problem, Unreachable, bug

_log = logging.getLogger(__name__)

_SERVICE = "pluginregistration.Registration"
_SELF_CHECK_SECONDS = 5


class Registration:
    def __init__(self, registry: Path, service: Endpoint) -> None:
        methods = {
            "GetInfo": unary(self._get_info, wire.InfoRequest),
            "NotifyRegistrationStatus": unary(self._notify, wire.RegistrationStatus),
        }
        # A server of its own: the kubelet waits only a second for GetInfo, however busy prepare is.
        self._endpoint = Endpoint(registry / f"{DRIVER_NAME}-reg.sock", {_SERVICE: methods}, workers=2)
        self._service = service
        self._refusal: str | None = None
        self.confirmed = False
        self.on_answer: Callable[[], None] = lambda: None

    def reconcile(self) -> None:
        """Serve if not serving. After a refusal, raise it; the next call then announces afresh."""
        if (refusal := self._refusal) is not None:
            self._refusal = None
            self._endpoint.stop()
            cause = f"The kubelet refused to register the driver: {refusal}"
            raise Unreachable(
                Code.REGISTRATION_FAILED, cause, "Check that it is 1.32 or newer with DRA enabled"
            )
        if not (self._service.is_serving and self._endpoint.is_serving):
            self.stop()
            # The kubelet calls as soon as it sees the registration socket, so that comes last.
            self._service.start()
            self._endpoint.start()
            _log.info("Waiting for the kubelet to find %s", self._endpoint.path)

    @property
    def problem(self) -> Problem | None:
        if self.confirmed:
            return None
        cause = f"The kubelet has not registered the driver at {self._endpoint.path}"
        return Problem(
            Code.REGISTRATION_FAILED, cause, "Check that it runs, has DRA, and watches that folder"
        )

    def why_deaf(self) -> Problem | None:
        """Calls our own socket, as the kubelet would."""
        if not self._endpoint.is_serving:
            return None
        try:
            with channel_to(self._endpoint.path) as channel:
                get_info = channel.unary_unary(
                    f"/{_SERVICE}/GetInfo", wire.InfoRequest.SerializeToString, wire.PluginInfo.FromString
                )
                get_info(wire.InfoRequest(), timeout=_SELF_CHECK_SECONDS)
        except grpc.RpcError as error:
            return bug(ConnectionError(f"{self._endpoint.path} does not answer: {error.code().name}"))
        return None

    def stop(self) -> None:
        self.confirmed = False
        self._endpoint.stop()
        self._service.stop()

    def _get_info(self, _request: wire.InfoRequest) -> wire.PluginInfo:
        return wire.PluginInfo(
            type="DRAPlugin",
            name=DRIVER_NAME,
            endpoint=str(self._service.path),
            supported_versions=[*(f"{version}.DRAPlugin" for version in API_VERSIONS), *HEALTH_SERVICES],
        )

    def _notify(self, status: wire.RegistrationStatus) -> wire.RegistrationStatusResponse:
        self.confirmed = status.plugin_registered
        self._refusal = None if status.plugin_registered else status.error
        if self.confirmed:
            _log.info("Registered with the kubelet")
        self.on_answer()
        return wire.RegistrationStatusResponse()
