"""Finding the kubelet's runtime and reading its config. Every host here is a directory of the test's own."""

import json
import socket
import socketserver
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import pytest

from adapters.disk.host import RuntimeHost
from adapters.grpc.cri import CriRuntime
from adapters.grpc.protos import cri_pb2 as wire
from adapters.grpc.server import unary
from core.ports.container_runtime import RuntimeInfo, RuntimeUnknown

PLAIN_PLACE, K3S_PLACE = "/run/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock"
RUNC = {"runtimeType": "io.containerd.runc.v2", "runtimePath": "", "options": {"BinaryName": ""}}
NVIDIA = RUNC | {"options": {"BinaryName": "/usr/local/nvidia/toolkit/nvidia-container-runtime"}}
KUBELET = (
    "import socket, sys; s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]); s.listen(); print(); input()"
)
CRI_O_CONFIG = """
[crio.runtime]
default_runtime = "crun"
cdi_spec_dirs = ["/etc/cdi", "/var/run/cdi"]
hooks_dir = ["/usr/share/containers/oci/hooks.d"]
runtimes.crun.runtime_path = "/usr/libexec/crio/crun"
runtimes.runc.runtime_path = ""
runtimes.nvidia.runtime_path = "/usr/bin/nvidia-container-runtime"
"""


def containerd_config(default="runc", runtimes=None, **settings):
    section = {"defaultRuntimeName": default, "runtimes": runtimes or {"runc": RUNC}}
    return {"containerd": section, "enableCDI": True, "cdiSpecDirs": ["/etc/cdi", "/var/run/cdi"], **settings}


class Host:
    def __init__(self, root, cleanup):
        self.root, self._cleanup = root, cleanup
        self.kubelet_socket = root / "kubelet.sock"
        self.path("/run/cdi").mkdir()
        self.path("/var/run").symlink_to("/run")

    def path(self, on_host):
        (path := self.root / on_host.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        return path

    def serve(self, place, name="containerd", version="2.1.4", config=None):
        """With no name, it is a containerd whose CRI is off."""
        text = config if isinstance(config, str) else json.dumps(config or containerd_config())

        def status(request):
            return wire.StatusResponse(info={"config": text} if request.verbose else {})

        named = wire.VersionResponse(runtime_name=name, runtime_version=version)
        methods = {
            "Version": unary(lambda _: named, wire.VersionRequest),
            "Status": unary(status, wire.StatusRequest),
        }
        server = grpc.server(ThreadPoolExecutor(1))
        if name:
            server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler("runtime.v1.RuntimeService", methods)]
            )
        server.add_insecure_port(f"unix:{self.path(place)}")
        server.start()
        self._cleanup.callback(lambda: server.stop(0).wait())

    def serve_cri_o(self):
        """One socket for both gRPC and plain HTTP, as CRI-O has."""
        self.serve("/grpc.sock", "cri-o", "1.34.0", {"sandboxImage": "pause"})
        behind = str(self.path("/grpc.sock"))

        def relay(source, sink):
            with suppress(OSError):
                while data := source.recv(65536):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        def answer(client, *_):
            if client.recv(12, socket.MSG_PEEK) == b"GET /config ":
                client.recv(65536)
                client.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + CRI_O_CONFIG.encode())
                return
            with socket.socket(socket.AF_UNIX) as upstream:
                upstream.connect(behind)
                threading.Thread(target=relay, args=(client, upstream), daemon=True).start()
                relay(upstream, client)

        server = socketserver.ThreadingUnixStreamServer(str(self.path("/run/crio/crio.sock")), answer)
        server.daemon_threads = True
        self._cleanup.enter_context(server)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self._cleanup.callback(server.shutdown)

    def start_kubelet(self, *flags):
        argv = [sys.executable, "-uc", KUBELET, self.kubelet_socket, *flags]
        process = self._cleanup.enter_context(
            subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        self._cleanup.callback(process.kill)
        process.stdout.readline()

    def describe(self, node_says="containerd://2.1.4", endpoint=None, cdi_directory="/run/cdi", seconds=30):
        files = RuntimeHost(
            self.root, endpoint, self.kubelet_socket, Path("/var/lib/kubelet/plugins"), Path(cdi_directory)
        )
        return CriRuntime(files, seconds).describe(node_says)


@pytest.fixture
def host():
    # pytest's own directories are too long for a socket's path.
    with TemporaryDirectory() as directory, ExitStack() as cleanup:
        yield Host(Path(directory), cleanup)


def test_nvidias_runtime_is_registered_but_not_the_default(host):
    host.serve(PLAIN_PLACE, config=containerd_config(runtimes={"runc": RUNC, "nvidia": NVIDIA}))
    spec_dirs, handlers = ("/etc/cdi", "/var/run/cdi"), {"runc": False, "nvidia": True}
    assert host.describe() == RuntimeInfo("containerd", "2.1.4", True, spec_dirs, True, handlers, "runc")


@pytest.mark.parametrize(
    ("handler", "is_nvidia"),
    [
        (RUNC | {"options": None}, False),
        (RUNC | {"options": {"BinaryName": "/usr/bin/crun"}}, False),
        (RUNC | {"options": {"BinaryName": "/opt/wrapper"}}, None),
        (RUNC | {"runtimeType": "io.containerd.runsc.v1"}, None),
        (RUNC | {"baseRuntimeSpec": "/etc/plain.json"}, False),
        (RUNC | {"baseRuntimeSpec": "/etc/hooked.json"}, None),
    ],
)
def test_a_handler_is_judged_by_its_program_and_not_by_its_name(host, handler, is_nvidia):
    host.path("/etc/plain.json").write_text("{}")
    host.path("/etc/hooked.json").write_text(
        '{"hooks": {"prestart": [{"path": "/bin/nvidia-container-runtime-hook"}]}}'
    )
    host.serve(PLAIN_PLACE, config=containerd_config("nvidia", {"nvidia": handler}))
    assert host.describe().handlers == {"nvidia": is_nvidia}


@pytest.mark.parametrize(("setting", "enabled"), [(True, True), (False, False), (None, True)])
def test_containerds_cdi_switch(host, setting, enabled):
    host.serve(PLAIN_PLACE, config=containerd_config(enableCDI=setting))
    assert host.describe().cdi_enabled is enabled


def test_our_cdi_directory_is_known_by_any_of_its_names(host):
    host.serve(PLAIN_PLACE)
    mounted_elsewhere = host.path("/run/cdi")
    directories = {"/var/run/cdi": True, "/etc/cdi": True, mounted_elsewhere: True, "/run/cdi/gpudra": False}
    assert {
        directory: host.describe(cdi_directory=directory).reads_our_specs for directory in directories
    } == directories


@pytest.mark.parametrize("config", ["not json", "[]", '{"containerd": {"runtimes": {"runc": 1}}}'])
def test_of_a_config_that_cannot_be_read_nothing_is_concluded(host, config):
    host.serve(PLAIN_PLACE, config=config)
    assert host.describe() == RuntimeInfo("containerd", "2.1.4")


def test_cri_o_with_and_without_nvidias_hook(host):
    host.serve_cri_o()
    found = host.describe("cri-o://1.34.0")
    assert (found.cdi_enabled, found.reads_our_specs, found.default_handler) == (True, True, "crun")
    assert found.handlers == {"crun": False, "runc": False, "nvidia": True}
    host.path("/usr/share/containers/oci/hooks.d/10.json").write_text(
        '{"hook": {"path": "/bin/nvidia-hook"}}'
    )
    assert host.describe("cri-o://1.34.0").handlers == {"crun": None, "runc": None, "nvidia": True}


@pytest.mark.parametrize("other", ["", "containerd"], ids=["without CRI", "with CRI"])
@pytest.mark.parametrize(
    ("ours", "theirs"), [(K3S_PLACE, PLAIN_PLACE), (PLAIN_PLACE, "/run/k0s/containerd.sock")]
)
def test_of_two_runtimes_the_one_that_the_node_names_is_asked(host, ours, theirs, other):
    host.serve(ours, version="2.1.4-k3s1")
    host.serve(theirs, other, "1.7.27", containerd_config(enableCDI=False))
    assert host.describe("containerd://2.1.4-k3s1").cdi_enabled
    for node_says in "cri-o://1.34.0", "":
        with pytest.raises(RuntimeUnknown):
            host.describe(node_says)


def test_microk8s_is_looked_for_only_where_the_kubelet_is_its_own(host):
    host.serve("/var/snap/microk8s/common/run/containerd.sock")
    with pytest.raises(RuntimeUnknown, match=r"No socket of containerd 2\.1\.4"):
        host.describe()
    host.path("/var/lib/kubelet").symlink_to("/var/snap/microk8s/common/var/lib/kubelet")
    assert host.describe().cdi_enabled


@pytest.mark.parametrize(
    ("flags", "endpoint"),
    [
        ([], "unix:///var/run/own.sock"),
        (["--container-runtime-endpoint=unix:///run/containerd/containerd.sock"], "/run/own.sock"),
        (["--container-runtime-endpoint", "unix:///var/run/own.sock", "--config=/etc/usual.yaml"], None),
        (["--config", "/etc/own.json"], None),
        (["--config=/etc/usual.yaml", "--config-dir=/etc/kubelet.d"], None),
    ],
)
def test_a_socket_that_the_operator_or_the_kubelet_names_comes_first(host, flags, endpoint):
    host.serve(PLAIN_PLACE)
    host.serve("/run/own.sock", config=containerd_config("own"))
    host.path("/etc/usual.yaml").write_text(f"containerRuntimeEndpoint: unix://{PLAIN_PLACE}\n")
    host.path("/etc/own.json").write_text(
        '{"kind": "Kubelet", "containerRuntimeEndpoint": "unix:///run/own.sock"}'
    )
    host.path("/etc/kubelet.d/9.conf").write_text(
        "containerRuntimeEndpoint: /run/own.sock\n# containerRuntimeEndpoint: /x"
    )
    host.start_kubelet(*flags)
    assert host.describe(endpoint=endpoint).default_handler == "own"


def test_no_other_runtime_stands_in_for_a_named_one_that_is_down_or_hangs(host):
    host.serve(PLAIN_PLACE)
    with pytest.raises(RuntimeUnknown, match=r"own\.sock: UNAVAILABLE"):
        host.describe(endpoint="/run/own.sock")
    with socket.socket(socket.AF_UNIX) as deaf:
        deaf.bind(str(host.path("/run/deaf.sock")))
        deaf.listen()
        with pytest.raises(RuntimeUnknown, match="DEADLINE_EXCEEDED"):
            host.describe(endpoint="/run/deaf.sock", seconds=0.1)


@pytest.mark.parametrize(
    ("places", "enabled", "outcome"),
    [([K3S_PLACE], True, "pass"), ([K3S_PLACE], False, "fail"), ([K3S_PLACE, PLAIN_PLACE], True, "unknown")],
)
def test_the_local_doctor_believes_the_only_runtime_and_not_a_stale_file(host, places, enabled, outcome):
    stale = f'[plugins."io.containerd.grpc.v1.cri"]\nenable_cdi = {str(outcome != "pass").lower()}'
    host.path("/etc/containerd/config.toml").write_text(stale)
    for place in places:
        host.serve(place, config=containerd_config(enableCDI=enabled))
    argv = [sys.executable, "-m", "gpudra", "doctor", "--local", "--fake-gpus=t4", f"--host-root={host.root}"]
    said = subprocess.run([*argv, "--output=json"], env={}, capture_output=True, text=True, timeout=60).stdout
    assert {it["name"]: it["outcome"] for it in json.loads(said)["checks"]}["cdi"] == outcome
