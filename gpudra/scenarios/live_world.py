"""Runs scenarios on a user's own cluster, through the API server alone.

Each scenario has a namespace of its own, and leaves nothing behind. Only simulated GPUs are ever disturbed,
and they are restored afterwards.
"""

import re
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn, Self, TypeVar
from urllib.parse import quote

from kubernetes.client.configuration import Configuration
from pydantic import TypeAdapter, ValidationError

from adapters.fake_gpu.state import MachineState, SimulatedGpu
from adapters.k8s.api import (
    CLAIM,
    DEVICE_CLASS,
    DRA_GROUP,
    EVENT,
    NAMESPACE,
    NODE,
    POD,
    SLICE,
    Api,
    Conflict,
    Json,
    Kind,
    NotFound,
    dig,
    ref_of,
)
from adapters.k8s.client.kubectl import exec_in_pod
from adapters.k8s.client.live import LiveApi
from adapters.k8s.codecs.node_annotations import read_report
from adapters.k8s.readers.fleet import AGENT_LABELS, pods_by_node, read_fleet
from adapters.k8s.readers.usage import read_usages
from core.diagnostics.snapshot import SnapshotListKind
from core.errors import Code, Problem, Refusal, Unreachable
from core.model.claim import ObjectRef
from core.model.mig_config import LAYOUT_LABEL, LayoutState
from core.model.node_status import LayoutReport
from core.model.releases import Release, release
from core.model.usage import NodeUsage
from core.text import release_name
from gpudra.backends import new_machine
from gpudra.scenarios.manifests import HOSTNAME, keep_to, moved_to, pod_specs, set_dra_version, swap_images
from gpudra.scenarios.world import controller_of
from gpudra.settings import PLUGINS_DIRECTORY, simulation_directory

T = TypeVar("T")

_POLL_SECONDS = 0.2
_JSON = "application/json"
# `show` brings the file up to date.
_READ_STATE = (
    'gpudra fake-gpu show >/dev/null && cat "${KUBELET_PLUGINS_DIRECTORY_PATH:-'
    f'{PLUGINS_DIRECTORY}}}/{simulation_directory(PLUGINS_DIRECTORY).relative_to(PLUGINS_DIRECTORY)}/state.json"'
)


def refused(cause: str) -> Refusal:
    """Return the error for a step that cannot run on a live cluster."""
    remedy = "Run this scenario on the embedded cluster, and leave it out here with --skip-tag"
    return Refusal(Code.STEP_REFUSED, cause, remedy)


class _RefusesOtherSteps:
    """Refuses every step that a subclass does not implement, since it needs more than the API and exec."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise refused(f"This step ({name.replace('_', ' ')}) needs more of a live node than gpudra may touch")


class LiveHost(_RefusesOtherSteps):
    """Stands for a node of a live cluster."""

    def __init__(self, name: str, simulated: bool, api: Api, credentials: Configuration) -> None:
        self.name = name
        self.simulated = simulated
        self._machine = _RemoteMachine(name, api, credentials)

    @property
    def machine(self) -> "_RemoteMachine":
        if not self.simulated:
            raise refused(f"This step is for simulated GPUs, and those of {self.name} are real")
        return self._machine

    def restore(self) -> None:
        self._machine.restore()


class _RemoteMachine(_RefusesOtherSteps):
    """Drives an agent's simulated machine, through `gpudra fake-gpu` in the agent's pod."""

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

    def heat(self, gpu: str, celsius: int) -> None:
        self._disturb("heat", gpu, str(celsius))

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
        """Undo the scenario's disturbances. Reloading the driver brings lost GPUs back."""
        if before := self._undisturbed:
            self.unload_driver()
            if before.driver_loaded:
                self.load_driver(before.driver_version)
            for gpu, now in zip(before.gpus, self.state().gpus, strict=True):
                if _until_mended(now) != _until_mended(gpu):
                    self.mend(gpu.hardware.uuid)
                if gpu.held_celsius is not None:
                    self.heat(gpu.hardware.uuid, gpu.held_celsius)
                if gpu.lost:
                    self.lose(gpu.hardware.uuid)

    def _disturb(self, command: str, *arguments: str, options: dict[str, object] | None = None) -> None:
        self._undisturbed = self._undisturbed or self.state()
        flags = (f"--{name}={value}" for name, value in (options or {}).items() if value is not None)
        self._run("gpudra", "fake-gpu", command, *flags, "--", *arguments)

    def _run(self, *argv: str) -> str:
        pods = self._api.find(POD, fields={"spec.nodeName": self._node}, labels=AGENT_LABELS)
        if (agent := pods_by_node(pods).get(self._node)) is None:
            raise refused(f"This step works through the agent's pod, and {self._node} has none")
        return exec_in_pod(self._credentials, ObjectRef(agent.namespace, agent.name, ""), "agent", argv)


class LiveNamespace:
    """Owns a namespace on a live cluster, and reads what a scenario can see there."""

    def __init__(self, credentials: Configuration, patience_seconds: float = 60) -> None:
        self.api = LiveApi(credentials)
        self.namespace = f"gpudra-test-{uuid.uuid4().hex[:8]}"
        self._credentials = credentials
        self._patience_seconds = patience_seconds
        self.node_aliases: dict[str, str] = {}
        self.applied: list[Json] = []
        self.notes: list[str] = []

    def use_release(self, wanted: Release) -> None:
        if release(found := self.api.server_version())[:2] != wanted[:2]:
            cause = f"The scenario is for Kubernetes {release_name(wanted[:2])}, and the cluster is {found}"
            raise Refusal(Code.STEP_REFUSED, cause, "Run it embedded, or on a cluster of that release")

    def gpus_seen(self, pod: Json, container: str) -> list[str]:
        output = exec_in_pod(self._credentials, ref_of(pod), container, ["nvidia-smi", "-L"])
        return _usable_uuids(output)

    def environment(self, pod: Json, container: str) -> dict[str, str]:
        lines = exec_in_pod(self._credentials, ref_of(pod), container, ["env"]).splitlines()
        return dict(line.split("=", 1) for line in lines if "=" in line)

    def ask_mps(self, pod: Json, container: str, command: str) -> str:
        argv = ["sh", "-c", 'echo "$1" | nvidia-cuda-mps-control', "-", command]
        return exec_in_pod(self._credentials, ref_of(pod), container, argv).strip()

    def product_names(self) -> dict[str, str]:
        reports = filter(None, map(read_report, self.api.find(NODE)))
        return {gpu.uuid or "": gpu.product_name or "" for report in reports for gpu in report.gpus}

    def request_layout(self, node: str, name: str) -> None:
        self.api.patch(NODE, node, "", _layout_patch(name))

    def why_waiting(self, pod: Json) -> str:
        events = self.api.find(EVENT, ref_of(pod).namespace, {"involvedObject.uid": ref_of(pod).uid})
        return "\n".join(f"{event['reason']}: {event['message']}" for event in events)

    def delete_applied(self, manifest: Json) -> None:
        path = self._path_of(manifest["apiVersion"], manifest["kind"], ref_of(manifest).name)
        self.api.call("DELETE", path, {"propagationPolicy": "Background"})

    def owner_of(self, reference: Json) -> Json | None:
        path = self._path_of(reference["apiVersion"], reference["kind"], reference["name"])
        with suppress(NotFound):
            return controller_of(self.api.call("GET", path))
        return None

    def eventually(self, check: Callable[[], T]) -> T:
        deadline = time.monotonic() + self._patience_seconds
        while True:
            try:
                return check()
            except (AssertionError, LookupError, Refusal) as error:
                is_permanent = isinstance(error, Refusal) and error.problem.code is Code.STEP_REFUSED
                if is_permanent or time.monotonic() >= deadline:
                    raise
            time.sleep(_POLL_SECONDS)

    def _collection(self, api_version: str, kind: str) -> str:
        root = f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"
        with suppress(Refusal):
            for served in self.api.call("GET", root).get("resources", ()):
                if served["kind"] == kind and "/" not in served["name"]:
                    scope = f"/namespaces/{self.namespace}" if served["namespaced"] else ""
                    return f"{root}{scope}/{served['name']}"
        cause = f"The cluster serves no {kind} in {api_version}"
        raise Refusal(Code.API_REFUSED, cause, "Correct the manifest; `gpudra convert` rewrites old ones")

    def _path_of(self, api_version: str, kind: str, name: str) -> str:
        if api_version == f"{DRA_GROUP}/v1":
            api_version = self.api.version_of(CLAIM)
        return f"{self._collection(api_version, kind)}/{quote(name, safe='')}"

    def _create_namespace(self, labels: dict[str, str]) -> None:
        self.api.create(NAMESPACE, {"metadata": {"name": self.namespace, "labels": labels}})

    def _await_service_account(self, namespace: str = "") -> None:
        """Wait for the default service account, without which no pod is admitted."""
        path = f"/api/v1/namespaces/{namespace or self.namespace}/serviceaccounts/default"
        self.eventually(lambda: self.api.call("GET", path))

    def _delete_all(self, kind: Kind, namespace: str) -> list[Json]:
        """Delete every object of this kind, and return those that were there."""
        found = self.api.find(kind, namespace)
        for body in found:
            if "deletionTimestamp" not in body["metadata"]:
                self.api.delete(kind, ref_of(body).name, namespace)
        return found


class _ConfinedApi(LiveApi):
    """Refuses writes outside the scenario's namespace. Steps are given only this client."""

    def __init__(self, credentials: Configuration, namespace: str, hosts: Sequence[LiveHost]) -> None:
        super().__init__(credentials)
        self._namespace = namespace
        self._hosts = hosts

    def call(self, method: str, path: str, body: Json | None = None, accept: str = _JSON) -> Json:
        if method == "GET" or f"/namespaces/{self._namespace}/" in f"{path}/":
            return super().call(method, path, body, accept)
        if method == "DELETE" and f"/{SLICE.plural}/" in path:
            # Its agent publishes it again.
            node = dig(super().call("GET", path), "spec", "nodeName")
            if any(host.name == node and host.simulated for host in self._hosts):
                return super().call(method, path, body)
        raise refused(f"This step would {method} {path}, which is outside the scenario's namespace")


class LiveWorld(LiveNamespace, _RefusesOtherSteps):
    """Implements `World` on a live cluster. Entering it creates the namespace, and leaving it cleans up."""

    def __init__(self, credentials: Configuration, image: str | None, patience_seconds: float) -> None:
        super().__init__(credentials, patience_seconds)
        self.hosts: list[LiveHost] = []
        self._image = image
        self._hostnames: list[str] = []
        self._layouts_before: dict[str, str] = {}
        self._undo = ExitStack()
        self._unconfined = self.api

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            undo.callback(self._unconfined.close)
            self._create_namespace({"gpudra.dev/scenario": "true"})
            self.api = _ConfinedApi(self._credentials, self.namespace, self.hosts)
            undo.callback(self.api.close)
            undo.callback(self._restore_layouts)
            undo.callback(self._delete_namespace)
            self._await_service_account()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def namespace_for(self, named: str) -> str:
        return self.namespace

    def start_sampling(self) -> None:
        """Do nothing, since the chart's agents always sample."""

    def declare_layouts(self, file: Path | None) -> None:
        """Leave the agents as they are. `request_layout` refuses a node that follows no layout."""
        if file:
            raise refused("This step gives the agents a file, and a live cluster's agents have their own")

    def request_layout(self, node: str, name: str) -> None:
        if not any(host.name == node and host.simulated for host in self.hosts):
            raise refused(f"This step is for simulated GPUs, and those of {node} are real")
        if not (layout := self._layout_of(node)):
            cause = f"{node} follows no MIG layout, to which it could return after the scenario"
            remedy = f"Run its agent with --mig declared, and label it {LAYOUT_LABEL}=all-disabled"
            raise Refusal(Code.STEP_REFUSED, cause, remedy)
        self._layouts_before.setdefault(node, layout.name)
        self._unconfined.patch(NODE, node, "", _layout_patch(name))

    def usage(self, node: str) -> NodeUsage:
        found = read_usages(self.api, read_fleet(self.api, {SnapshotListKind.PODS}, node)).get(node)
        assert found, f"no agent reports GPUs on {node}"
        if not isinstance(found, Problem):
            return found
        cause = f"The use of the GPUs of {node} is not known. {found.cause}"
        if found.code is Code.API_FORBIDDEN:
            raise Unreachable(found.code, cause, found.remedy)
        # An agent that does not answer is asked again, but an old one will never have the answer.
        code = Code.STEP_REFUSED if found.code is Code.USAGE_NOT_SERVED else found.code
        raise Refusal(code, cause, found.remedy)

    def add_node(self, name: str, spec: str, *settings: object, **more: object) -> None:
        """Find an existing node with these GPUs. The scenario's pods run only on nodes found this way."""
        if any(settings) or any(more.values()):
            raise refused("This step gives an agent its settings, and a live cluster's agents have their own")
        gpus = new_machine(spec, name, boot_id=lambda: "").state().gpus
        wanted = [gpu.hardware.model.product_name for gpu in gpus]
        taken = [host.name for host in self.hosts]
        for node in sorted(self.api.find(NODE), key=lambda node: ref_of(node).name != name):
            report, found = read_report(node), ref_of(node).name
            if report and [gpu.product_name for gpu in report.gpus] == wanted and found not in taken:
                self.hosts.append(host := LiveHost(found, report.simulated, self.api, self._credentials))
                self.node_aliases[found] = name
                self._hostnames.append(dig(node, "metadata", "labels", HOSTNAME) or found)
                self._undo.callback(host.restore)
                return
        cause = f"The cluster has no {'other node' if taken else 'node'} whose GPUs are {', '.join(wanted)}"
        raise Refusal(Code.STEP_REFUSED, cause, "See `gpudra status` for those that it has")

    def apply(self, manifests: Sequence[Json]) -> None:
        for manifest in moved_to(self.namespace, manifests):
            for pod in pod_specs(manifest):
                swap_images(pod, self._image)
                keep_to(self._hostnames, pod)
            if manifest["apiVersion"] == f"{DRA_GROUP}/v1":
                set_dra_version(manifest, self.api.version_of(CLAIM))
            self._put(manifest)
        self.applied += moved_to(self.namespace, manifests)

    def delete(self, kind: Kind, name: str, force: bool = False, namespace: str = "") -> None:
        path = self._collection(self.api.version_of(kind), kind.name)
        options = {"propagationPolicy": "Background"} | ({"gracePeriodSeconds": 0} if force else {})
        self.api.call("DELETE", f"{path}/{quote(name, safe='')}", options)

    def _put(self, manifest: Json) -> None:
        kind, name = manifest["kind"], manifest["metadata"].get("name", "")
        path = self._collection(manifest["apiVersion"], kind)
        if kind == NAMESPACE.name:
            self.api.patch(NAMESPACE, name, "", manifest)
        elif kind == DEVICE_CLASS.name:
            self._add_class(manifest, path)
        else:
            try:
                self.api.call("POST", f"{path}?fieldValidation=Strict", manifest)
            except Conflict:
                self.api.call("PATCH", f"{path}/{quote(name, safe='')}?fieldValidation=Strict", manifest)

    def _add_class(self, manifest: Json, path: str) -> None:
        try:
            made = self._unconfined.call("POST", f"{path}?fieldValidation=Strict", manifest)
        except Conflict:
            name = ref_of(manifest).name
            existing = self.api.get(DEVICE_CLASS, name)
            if existing["spec"].get("selectors") != dig(manifest, "spec", "selectors"):
                raise refused(f"The cluster has another DeviceClass {name}, which is left alone") from None
        else:
            self._undo.callback(self._unconfined.delete, DEVICE_CLASS, ref_of(made).name)

    def _layout_of(self, node: str) -> LayoutReport | None:
        report = read_report(self.api.get(NODE, node))
        return report.layout if report else None

    def _restore_layouts(self) -> None:
        """Give each node the layout that it had, and wait, so that the next scenario finds it so."""

        def restored() -> None:
            for node, name in self._layouts_before.items():
                layout = self._layout_of(node)
                is_done = layout and layout.name == name and layout.state is not LayoutState.PENDING
                assert is_done, f"{node} has not yet returned to the MIG layout {name}"

        for node, name in self._layouts_before.items():
            self._unconfined.patch(NODE, node, "", _layout_patch(name))
        self.eventually(restored)

    def _delete_namespace(self) -> None:
        """Delete the namespace, and wait until its GPUs are free. Kubernetes removes the rest in time."""

        def emptied() -> None:
            left = self._delete_all(POD, self.namespace)
            with suppress(Refusal):  # The cluster may have no DRA.
                left += self._delete_all(CLAIM, self.namespace)
            names = ", ".join(ref_of(body).name for body in left)
            assert not left, f"the namespace {self.namespace} is being deleted, but still holds {names}"

        self.api.delete(NAMESPACE, self.namespace)
        self.eventually(emptied)


def _layout_patch(name: str) -> Json:
    return {"metadata": {"labels": {LAYOUT_LABEL: name}}}


def _until_mended(gpu: SimulatedGpu) -> tuple[object, ...]:
    return gpu.faults, gpu.worn_out, gpu.held_celsius


def _usable_uuids(output: str) -> list[str]:
    """Return the UUIDs in the output of `nvidia-smi -L`, without those of partitioned GPUs.

    It lists a MIG partition's GPU too, though no process can use that.
    """
    gpus = (re.findall(r"\(UUID: (\S+)\)", gpu) for gpu in re.split(r"(?m)^(?=GPU )", output))
    return [uuid for uuids in gpus for uuid in uuids[1:] or uuids]
