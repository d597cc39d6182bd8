"""The scenario steps' world on a real node, with `gpudra run` as a process of that node."""

import copy
import shutil
import sys
from functools import cache
from itertools import groupby
from pathlib import Path
from weakref import WeakKeyDictionary

import yaml

from adapters.disk.checkpoint import stored_checkpoints
from adapters.disk.directory import DiskDirectory
from adapters.k8s.api import (
    CLAIM,
    CLAIM_TEMPLATE,
    DEPLOYMENT,
    DEVICE_CLASS,
    JOB,
    LEASE,
    NAMESPACE,
    NODE,
    POD,
    SLICE,
    ref_of,
)
from adapters.k8s.client.credentials import load_credentials
from adapters.k8s.codecs.usage import USAGE_PATH, decode_usage
from adapters.k8s.controller.inputs import mode_of
from core.node.conditions import CONDITION_TYPES
from gpudra.backends import agents_machine, control_dir
from gpudra.scenarios.live_world import LiveNamespace
from gpudra.scenarios.manifests import pod_specs, set_dra_version, swap_images
from gpudra.settings import CDI_DIRECTORY, PLUGINS_DIRECTORY, Settings
from tests.support.cluster import BUSYBOX_IMAGE, wait_for
from tests.support.paths import REPOSITORY

GPUDRA = str(Path(sys.executable).with_name("gpudra"))
DEVICE_CLASSES = REPOSITORY / "deploy/device-classes.yaml"
# The node has a network of its own, so the port is free and only the node's processes reach it.
HTTP_ENDPOINT = "127.0.0.1:9400"
_GET = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1], timeout=10)
connection.request("GET", sys.argv[2])
print(connection.getresponse().read().decode())
"""

_classes_as_applied = WeakKeyDictionary()


class RealHost:
    def __init__(self, node, flags, env=None, wrapper=()):
        self.name = node.name
        self.state = node.path(Settings(node.name).state_directory)
        self.agent = None
        self._node, self._flags, self._env, self._wrapper = node, flags, env, wrapper

    @property
    def machine(self):
        return agents_machine(self._node.path(PLUGINS_DIRECTORY), lambda: self._node.boot_id)

    def start_agent(self):
        self.agent = self._node.spawn("agent", [*self._wrapper, GPUDRA, "run", *self._flags], self._env)
        self.await_log("Registered with the kubelet")

    def await_log(self, text):
        wait_for(lambda: self.agent.require_alive() or text in self.agent.log(), f"{text!r}", interval=0.05)

    def kill_agent(self):
        self.agent.kill()

    def remove_state(self):
        """A supervisor of MPS daemons outlives the agent, and may write once more as it ends them."""
        wait_for(lambda: shutil.rmtree(self.state) or True, "the agent's state to go", timeout=10)

    def restart_kubelet(self):
        self._node.restart_kubelet()

    def reboot(self):
        self._node.reboot()

    def checkpoints(self):
        return stored_checkpoints(DiskDirectory(self.state))


class RealWorld(LiveNamespace):
    def __init__(self, node):
        super().__init__(load_credentials(str(node.kubeconfig)))
        self.node = node
        self.hosts = []
        self._config_env = {}
        self._sampling_flags = self._layout_flags = ()
        self.controllers = []
        self._others = set()

    def __enter__(self):
        self._create_namespace({"resource.kubernetes.io/admin-access": "true"})
        self._restore_classes()
        self._await_service_account()
        return self

    def __exit__(self, *_):
        try:
            self._end_pods()
            self._end_held_claims()
        finally:
            for controller in self.controllers:
                controller.kill()
                print(controller.log(), file=sys.stderr)
            if self.controllers:  # A later test's `doctor` would take the Lease for another controller's.
                self._delete_all(LEASE, self.namespace)
            for host in self.hosts:
                print(host.agent.log(), file=sys.stderr)
                host.agent.terminate()
                host.remove_state()
            for spec in self.node.path(CDI_DIRECTORY).glob("*"):
                spec.unlink()
            for kind, namespace in (SLICE, ""), (CLAIM, self.namespace):
                self._delete_all(kind, namespace)
            # One by one, a few hundred would meet the client's limit on writes.
            self.api.call("DELETE", "/api/v1/namespaces/default/events")
            for namespace in self._others:
                for kind in CLAIM, CLAIM_TEMPLATE:
                    self._delete_all(kind, namespace)
            self._clear_node()
            self.api.close()

    def namespace_for(self, named):
        """Each test has its own, since a namespace takes seconds to go."""
        return f"{self.namespace}-{named}"

    def mps_daemons(self):
        slots = control_dir(self.node.path(PLUGINS_DIRECTORY)).all_files()
        return [slot.key for slot in slots if slot.request() or slot.is_supervised()]

    def use_configs(self, directory, default=None):
        self._config_env |= {"CONFIG_FILE": str(directory)} | ({"DEFAULT_CONFIG": default} if default else {})

    def declare_layouts(self, file):
        self._layout_flags = "--mig=declared", *[f"--mig-layouts={file}"] * bool(file)

    def start_sampling(self):
        self._sampling_flags = f"--http-endpoint={HTTP_ENDPOINT}", "--sample-interval=1s"

    def usage(self, node):
        """The agent has no pod through which the API server could reach it."""
        return decode_usage(self.page(USAGE_PATH).encode())

    def page(self, path):
        return self.node.run([sys.executable, "-Ic", _GET, HTTP_ENDPOINT, path]).stdout

    def add_node(self, name, spec, strict_tuning=False):
        flags = "--fake-gpus", spec, *["--strict-tuning"] * strict_tuning, *self._sampling_flags
        flags += self._layout_flags
        # With a config, there may be nothing to publish.
        self.start_agent(*flags, env=self._config_env, until="" if self._config_env else "Published devices")

    def allocatable(self):
        amounts = self.api.get(NODE, self.node.name)["status"]["allocatable"]
        return {name: int(n) for name, n in amounts.items() if name.startswith("nvidia.com/") and n != "0"}

    def start_agent(self, *flags, env=None, until="Published devices", wrapper=()):
        assert not self.hosts, "the real cluster has one node"
        self.hosts.append(host := RealHost(self.node, flags, env, wrapper))
        host.start_agent()
        host.await_log(until)
        return host

    def start_controller(self, *flags):
        argv = [GPUDRA, "controller", "--lease-namespace", self.namespace, *flags]
        self.controllers.append(self.node.spawn(f"controller-{len(self.controllers)}", argv))
        return self.controllers[-1]

    def apply(self, manifests):
        # As on the embedded cluster, only a scenario that needs the controller pays for it.
        if not self.controllers and any(map(mode_of, manifests)):
            self.start_controller()
        version = self.api.version_of(CLAIM)
        for namespace, some in groupby((_localized(it, version) for it in manifests), self._move):
            if namespace not in (self.namespace, *self._others):
                self._others.add(namespace)
                self.api.create(NAMESPACE, {"metadata": {"name": namespace}})
                self._await_service_account(namespace)
            self.node.apply(list(some), namespace=namespace)
        self.applied += manifests

    def _move(self, manifest):
        metadata, field = manifest["metadata"], "name" if manifest["kind"] == NAMESPACE.name else "namespace"
        if metadata.get(field, self.namespace) != self.namespace:
            metadata[field] = self.namespace_for(metadata[field])
        return metadata.get(field, self.namespace)

    def delete(self, kind, name, force=False, namespace=""):
        flags = ["--force", "--grace-period=0"] if force else []
        self.node.kubectl(
            "delete", kind.plural, name, "--wait=false", "-n", namespace or self.namespace, *flags
        )

    def exec(self, pod, *argv, container=None):
        return self.node.kubectl(
            "exec", "-n", self.namespace, pod, *["-c", container] * bool(container), "--", *argv
        )

    def eventually(self, check, timeout=60):
        return wait_for(lambda: [check()], "the step to hold", timeout)[0]

    def _restore_classes(self):
        """kubectl takes seconds over all the classes, so it gets only those that have changed since."""

        def versions():
            return {ref_of(it).name: it["metadata"]["resourceVersion"] for it in self.api.find(DEVICE_CLASS)}

        untouched = {name for name, _ in versions().items() & _classes_as_applied.get(self.node, {}).items()}
        if changed := [it for it in _shipped_classes() if it["metadata"]["name"] not in untouched]:
            self.apply(changed)
            _classes_as_applied[self.node] = versions()

    def _end_pods(self):
        """The kubelet lets a pod go only once an agent has unprepared its claims."""
        for host in self.hosts:
            if not host.agent.alive:
                host.start_agent()
        for kind in DEPLOYMENT, JOB:
            self._delete_all(kind, self.namespace)
        self.eventually(self._delete_remaining_pods)

    def _end_held_claims(self):
        if any(controller.alive for controller in self.controllers):
            wait_for(lambda: not self._delete_all(CLAIM, self.namespace), "the claims to be freed")

    def _clear_node(self):
        """The next test's pods would be scheduled by what is still allocatable, and fail admission."""
        metadata = self.api.get(NODE, self.node.name)["metadata"]
        ours = {
            part: {
                key: None for key in metadata.get(part, ()) if key.startswith(("nvidia.com/", "gpudra.dev/"))
            }
            for part in ("labels", "annotations")
        }
        self.api.patch(NODE, self.node.name, "", {"metadata": ours})
        self.api.patch_conditions(self.node.name, dict.fromkeys(CONDITION_TYPES))
        wait_for(lambda: not self.allocatable(), "the node's resources to go", interval=0.1)

    def _delete_remaining_pods(self):
        assert not [pod for it in (self.namespace, *self._others) for pod in self._delete_all(POD, it)]


@cache
def _shipped_classes():
    return list(yaml.safe_load_all(DEVICE_CLASSES.read_text()))


def _localized(manifest, dra_version):
    """With the node's own image, and in the DRA version that its cluster serves."""
    manifest = copy.deepcopy(manifest)
    for pod in pod_specs(manifest):
        swap_images(pod, BUSYBOX_IMAGE)
        pod["terminationGracePeriodSeconds"] = pod.get("terminationGracePeriodSeconds", 1)
    if manifest["apiVersion"] == "resource.k8s.io/v1":
        set_dra_version(manifest, dra_version)
    return manifest
