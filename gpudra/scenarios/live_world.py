"""Scenarios on someone's own cluster. Each has a namespace, and leaves nothing behind."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Self
from urllib.parse import quote

from kubernetes.client.configuration import Configuration

from adapters.k8s.api import (
    CLAIM,
    DEVICE_CLASS,
    DRA_GROUP,
    NAMESPACE,
    NODE,
    POD,
    SLICE,
    Conflict,
    Json,
    Kind,
    dig,
    ref_of,
)
from adapters.k8s.live import LiveApi
from adapters.k8s.reports import read_report
from core.problems import Code, Refusal
from gpudra.hardware import new_machine
from gpudra.scenarios import localizing
from gpudra.scenarios.live_host import LiveHost, OutOfReach, refused
from gpudra.scenarios.live_namespace import LiveNamespace

_JSON = "application/json"


class _ConfinedApi(LiveApi):
    """What steps are given, so that none of them, present or future, writes outside its namespace."""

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


class LiveWorld(LiveNamespace, OutOfReach):
    def __init__(self, credentials: Configuration, image: str | None, patience_seconds: float) -> None:
        super().__init__(credentials, patience_seconds)
        self.hosts: list[LiveHost] = []
        self._image = image
        self._hostnames: list[str] = []
        self._undo = ExitStack()
        self._unconfined = self.api

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            undo.callback(self._unconfined.close)
            self._create_namespace({"gpudra.dev/scenario": "true"})
            self.api = _ConfinedApi(self._credentials, self.namespace, self.hosts)
            undo.callback(self.api.close)
            undo.callback(self._delete_namespace)
            self._await_service_account()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def namespace_for(self, named: str) -> str:
        return self.namespace

    def add_node(self, name: str, spec: str, *settings: object, **more: object) -> None:
        """Finds one that has these cards. The scenario's pods are kept to the nodes that it has found."""
        if any(settings) or any(more.values()):
            raise refused("This step gives an agent its settings, and a live cluster's agents have their own")
        cards = new_machine(spec, name, str).state().cards
        wanted = [card.hardware.model.product_name for card in cards]
        taken = [host.name for host in self.hosts]
        for node in sorted(self.api.find(NODE), key=lambda node: ref_of(node).name != name):
            report, found = read_report(node), ref_of(node).name
            if report and [card.product_name for card in report.cards] == wanted and found not in taken:
                self.hosts.append(host := LiveHost(found, report.simulated, self.api, self._credentials))
                self._hostnames.append(dig(node, "metadata", "labels", localizing.HOSTNAME) or found)
                self._undo.callback(host.restore)
                return
        cause = f"The cluster has no {'other ' * bool(taken)}node whose GPUs are {', '.join(wanted)}"
        raise Refusal(Code.STEP_REFUSED, cause, "See `gpudra status` for those that it has")

    def apply(self, manifests: Sequence[Json]) -> None:
        for manifest in localizing.moved_to(self.namespace, manifests):
            for pod in localizing.pod_specs(manifest):
                localizing.swap_images(pod, self._image)
                localizing.keep_to(self._hostnames, pod)
            if manifest["apiVersion"] == f"{DRA_GROUP}/v1":
                localizing.set_dra_version(manifest, self.api.version_of(CLAIM))
            self._put(manifest)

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
            if self.api.get(DEVICE_CLASS, name)["spec"].get("selectors") != dig(
                manifest, "spec", "selectors"
            ):
                raise refused(f"The cluster has another DeviceClass {name}, which is left alone") from None
        else:
            self._undo.callback(self._unconfined.delete, DEVICE_CLASS, ref_of(made).name)

    def _collection(self, api_version: str, kind: str) -> str:
        root = f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"
        with suppress(Refusal):
            for served in self.api.call("GET", root).get("resources", ()):
                if served["kind"] == kind and "/" not in served["name"]:
                    scope = f"/namespaces/{self.namespace}" if served["namespaced"] else ""
                    return f"{root}{scope}/{served['name']}"
        cause = f"The cluster serves no {kind} in {api_version}"
        raise Refusal(Code.API_REFUSED, cause, "Correct the manifest; `gpudra convert` rewrites old ones")

    def _delete_namespace(self) -> None:
        """Waits until its GPUs are free for the next scenario. Kubernetes removes the rest in time."""

        def emptied() -> None:
            left = self._delete_all(POD, self.namespace)
            with suppress(Refusal):  # The cluster may have no DRA.
                left += self._delete_all(CLAIM, self.namespace)
            names = ", ".join(ref_of(body).name for body in left)
            assert not left, f"the namespace {self.namespace} is being deleted, but still holds {names}"

        self.api.delete(NAMESPACE, self.namespace)
        self.eventually(emptied)
