"""A node of someone's own cluster. Only simulated cards are ever disturbed, and they are put back."""

from typing import NoReturn

from kubernetes.client.configuration import Configuration
from pydantic import TypeAdapter, ValidationError

from adapters.fake_gpu.state import MachineState
from adapters.k8s.agent_pods import AGENT_LABELS, pods_by_node
from adapters.k8s.api import POD, Api
from adapters.k8s.pod_exec import run_in
from core.claims import Ref
from core.problems import Code, Refusal
from gpudra.settings import PLUGINS_FOLDER, simulation_folder

# `show` brings the file up to date.
_READ_STATE = (
    'gpudra fake-gpu show >/dev/null && cat "${KUBELET_PLUGINS_DIRECTORY_PATH:-'
    f'{PLUGINS_FOLDER}}}/{simulation_folder(PLUGINS_FOLDER).relative_to(PLUGINS_FOLDER)}/state.json"'
)


def refused(cause: str) -> Refusal:
    remedy = "Run this scenario on the embedded cluster, and leave it out here with --skip-tag"
    return Refusal(Code.STEP_REFUSED, cause, remedy)


class OutOfReach:
    """Whatever a subclass does not offer would take more than the API and exec."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise refused(f"This step ({name.replace('_', ' ')}) needs more of a live node than gpudra may touch")


class LiveHost(OutOfReach):
    def __init__(self, name: str, simulated: bool, api: Api, credentials: Configuration) -> None:
        self.name = name
        self.simulated = simulated
        self._machine = _RemoteMachine(name, api, credentials)

    @property
    def machine(self) -> "_RemoteMachine":
        if not self.simulated:
            raise refused(f"This step is for simulated cards, and those of {self.name} are real")
        return self._machine

    def restore(self) -> None:
        self._machine.restore()


class _RemoteMachine(OutOfReach):
    """The simulated machine of an agent, through `gpudra fake-gpu` in its pod."""

    def __init__(self, node: str, api: Api, credentials: Configuration) -> None:
        self._node = node
        self._api = api
        self._credentials = credentials
        self._undisturbed: MachineState | None = None

    def state(self) -> MachineState:
        try:
            return TypeAdapter(MachineState).validate_json(self._run("sh", "-c", _READ_STATE))
        except ValidationError as error:
            raise refused(f"The agent on {self._node} is of another version than this gpudra") from error

    def lose(self, gpu: str) -> None:
        self._disturb("lose", gpu)

    def xid(self, gpu: str, number: int, instance_id: int | None = None) -> None:
        self._disturb("xid", gpu, str(number), options={"instance": instance_id})

    def wear_out(self, gpu: str) -> None:
        self._disturb("wear-out", gpu)

    def reset(self, gpu: str) -> None:
        self._disturb("reset", gpu)

    def fail(self, gpu: str, call: str, failure: str, times: int | None) -> None:
        self._disturb("fail", gpu, call, options={"as": failure, "times": times})

    def mend(self, gpu: str) -> None:
        self._disturb("mend", gpu)

    def unload_driver(self) -> None:
        self._disturb("unload-driver")

    def load_driver(self, version: str | None = None) -> None:
        self._disturb("load-driver", *([version] if version else []))

    def restore(self) -> None:
        """Reloading the driver brings lost cards back."""
        if before := self._undisturbed:
            self.unload_driver()
            if before.driver_loaded:
                self.load_driver(before.driver_version)
            for card, now in zip(before.cards, self.state().cards, strict=True):
                if (now.faults, now.worn_out) != (card.faults, card.worn_out):
                    self.mend(card.hardware.uuid)
                if card.lost:
                    self.lose(card.hardware.uuid)

    def _disturb(self, command: str, *arguments: str, options: dict[str, object] | None = None) -> None:
        self._undisturbed = self._undisturbed or self.state()
        flags = (f"--{name}={value}" for name, value in (options or {}).items() if value is not None)
        self._run("gpudra", "fake-gpu", command, *flags, "--", *arguments)

    def _run(self, *argv: str) -> str:
        pods = self._api.find(POD, fields={"spec.nodeName": self._node}, labels=AGENT_LABELS)
        if (agent := pods_by_node(pods).get(self._node)) is None:
            raise refused(f"This step works through the agent's pod, and {self._node} has none")
        return run_in(self._credentials, Ref(agent.namespace, agent.name, ""), "agent", argv)
