"""The scenario steps' world on a real node, with `gpudra run` as a process of that node."""

import copy
import re
import shutil
import sys
import uuid
from pathlib import Path

import yaml

from adapters.disk.folder import DiskFolder
from adapters.disk.journal import stored_records
from adapters.k8s.api import CLAIM, DEPLOYMENT, EVENT, JOB, NAMESPACE, POD, SLICE, ref_of
from adapters.k8s.credentials import load_credentials
from adapters.k8s.live import LiveApi
from gpudra.hardware import agents_machine
from gpudra.settings import CDI_FOLDER, PLUGINS_FOLDER, Settings
from tests.harness import BUSYBOX_IMAGE, wait_for

GPUDRA = str(Path(sys.executable).with_name("gpudra"))
DEVICE_CLASSES = Path(__file__).parents[1] / "deploy/device-classes.yaml"


class RealHost:
    def __init__(self, node, flags, env=None):
        self.name = node.name
        self.state = node.path(Settings(node.name).state_folder)
        self.agent = None
        self._node, self._flags, self._env = node, flags, env

    @property
    def machine(self):
        return agents_machine(self._node.path(PLUGINS_FOLDER), lambda: self._node.boot_id)

    def start_agent(self):
        self.agent = self._node.spawn("agent", [GPUDRA, "run", *self._flags], self._env)
        self.await_log("Registered with the kubelet")

    def await_log(self, text):
        wait_for(lambda: self.agent.require_alive() or text in self.agent.log(), f"{text!r}", interval=0.05)

    def kill_agent(self):
        self.agent.kill()

    def restart_kubelet(self):
        self._node.restart_kubelet()

    def reboot(self):
        self._node.reboot()

    def records(self):
        return stored_records(DiskFolder(self.state))


class RealWorld:
    def __init__(self, node):
        self.node = node
        self.api = LiveApi(load_credentials(str(node.kubeconfig)))
        self.namespace = f"test-{uuid.uuid4().hex[:8]}"
        self.hosts = []

    def __enter__(self):
        labels = {"resource.kubernetes.io/admin-access": "true"}
        self.api.create(NAMESPACE, {"metadata": {"name": self.namespace, "labels": labels}})
        self.apply(list(yaml.safe_load_all(DEVICE_CLASSES.read_text())))
        account = f"/api/v1/namespaces/{self.namespace}/serviceaccounts/default"
        wait_for(lambda: self.api.call("GET", account), "the service account", interval=0.05)
        return self

    def __exit__(self, *_):
        try:
            self._end_pods()
        finally:
            for host in self.hosts:
                print(host.agent.log())
                host.agent.terminate()
                shutil.rmtree(host.state)
            for spec in self.node.path(CDI_FOLDER).glob("*"):
                spec.unlink()
            for kind, namespace in (SLICE, ""), (CLAIM, self.namespace), (EVENT, "default"):
                self._delete_all(kind, namespace)
            self.api.close()

    def add_node(self, name, spec, strict_tuning=False):
        self.start_agent("--fake-gpus", spec, *["--strict-tuning"] * strict_tuning)

    def start_agent(self, *flags, env=None, until="Published devices"):
        assert not self.hosts, "the real cluster has one node"
        self.hosts.append(host := RealHost(self.node, flags, env))
        host.start_agent()
        host.await_log(until)
        return host

    def apply(self, manifests):
        version = self.api.version_of(CLAIM)
        self.node.apply([_localized(manifest, version) for manifest in manifests], namespace=self.namespace)

    def delete(self, kind, name, force=False):
        flags = ["--force", "--grace-period=0"] if force else []
        self.node.kubectl("delete", kind.plural, name, "--wait=false", "-n", self.namespace, *flags)

    def exec(self, pod, *argv, container=None):
        return self.node.kubectl(
            "exec", "-n", self.namespace, pod, *["-c", container] * bool(container), "--", *argv
        )

    def gpus_seen(self, pod, container):
        listing = self.exec(ref_of(pod).name, "nvidia-smi", "-L", container=container)
        return re.findall(r"\(UUID: (\S+)\)", listing)

    def why_waiting(self, pod):
        events = self.api.find(EVENT, self.namespace, {"involvedObject.uid": ref_of(pod).uid})
        return "\n".join(f"{event['reason']}: {event['message']}" for event in events)

    def eventually(self, check, timeout=60):
        return wait_for(lambda: [check()], "the step to hold", timeout)[0]

    def _end_pods(self):
        """The kubelet lets a pod go only once an agent has unprepared its claims."""
        for host in self.hosts:
            if not host.agent.alive:
                host.start_agent()
        for kind in DEPLOYMENT, JOB:
            self._delete_all(kind, self.namespace)
        self.eventually(self._delete_remaining_pods)

    def _delete_remaining_pods(self):
        assert not self._delete_all(POD, self.namespace)

    def _delete_all(self, kind, namespace):
        found = self.api.find(kind, namespace)
        for body in found:
            if "deletionTimestamp" not in body["metadata"]:
                self.api.delete(kind, ref_of(body).name, namespace)
        return found


def _localized(manifest, dra_version):
    """With the node's own image, and in the DRA version that its cluster serves."""
    manifest = copy.deepcopy(manifest)
    spec = manifest.get("spec", {})
    pod = spec.get("template", manifest).get("spec", {})
    for container in (*pod.get("initContainers", ()), *pod.get("containers", ())):
        if not container["image"].startswith("localhost/"):
            container["image"] = BUSYBOX_IMAGE
        pod["terminationGracePeriodSeconds"] = pod.get("terminationGracePeriodSeconds", 1)
    if manifest["apiVersion"] == "resource.k8s.io/v1":
        manifest["apiVersion"] = dra_version
        if dra_version.endswith("/v1beta1"):
            for request in spec.get("spec", spec).get("devices", {}).get("requests", ()):
                request.update(request.pop("exactly"))
    return manifest
