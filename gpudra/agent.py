"""The running node agent: the sockets that it serves, and the loops that keep it converged."""

from adapters.grpc.dra import dra_endpoint
from adapters.grpc.registration import Registration
from adapters.k8s.api import WatchableApi
from core.attributes import describe_devices
from gpudra.graph import NodeGraph
from gpudra.loop import Loop

_SOCKET_CHECK_SECONDS = 2
_WATCH_PAUSE_SECONDS = 1
# After a reboot the kubelet prepares as soon as we register, and retries a failure only a minute later.
_FIRST_SURVEY_WAIT_SECONDS = 10


class Agent:
    def __init__(self, graph: NodeGraph, api: WatchableApi, survey_seconds: float) -> None:
        settings, slices = graph.settings(), graph.slices()
        self._graph = graph
        dra = dra_endpoint(settings.state_folder / "dra.sock", graph.preparer())
        self._registration = Registration(settings.registry_folder, dra)

        self._survey = Loop("survey the GPUs", graph.upkeep().reconcile, survey_seconds)
        self._serve = Loop("serve the kubelet", self._registration.reconcile, _SOCKET_CHECK_SECONDS)
        self._publish = Loop("publish ResourceSlices", self._publish_devices)
        self._watch = Loop(
            "watch ResourceSlices", lambda: slices.watch(api, self._publish.wake), _WATCH_PAUSE_SECONDS
        )
        self._report = Loop("send Events", graph.reporter().flush)

        self._registration.on_answer = self._publish.wake
        graph.reporter().on_queued = self._report.wake
        graph.stock().on_change = self._publish.wake

    def start(self) -> None:
        self._graph.upkeep().recover()
        for loop in self._survey, self._report, self._watch, self._publish:
            loop.start()
        self._survey.has_run.wait(_FIRST_SURVEY_WAIT_SECONDS)
        self._registration.reconcile()
        self._serve.start()

    def stop(self) -> None:
        """Running pods keep their cards. The kubelet removes the slices, unless another agent comes soon."""
        for loop in self._publish, self._watch, self._report:
            loop.stop()
        self._serve.stop(wait_seconds=5)
        self._registration.stop()
        self._survey.stop(wait_seconds=2)
        self._graph.gpus().close()

    def _publish_devices(self) -> None:
        # A pod that is scheduled before the kubelet knows the driver fails, and waits long for its retry.
        if self._registration.confirmed:
            self._graph.slices().publish(describe_devices(self._graph.stock().inventory))
