"""The one-node cluster as tests see it."""

import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Self

from . import images, programs
from .client import Client
from .commands import Argv
from .control_plane import ControlPlane
from .janitor import Janitor
from .layout import NODE_NAME, Layout
from .prerequisites import why_unavailable
from .process import Process
from .release import version_of
from .worker import Worker


class Node(Client):
    """A real control plane, kubelet and containerd, running for the length of a `with` block."""

    name = NODE_NAME

    def __init__(self, version: str | None = None, feature_gates: Mapping[str, bool] | None = None) -> None:
        """Without a version, run the programs of GPUDRA_KUBERNETES_BIN, or else the newest to be had."""
        self._wanted_version = version
        self.feature_gates = dict(feature_gates or {})

    def __enter__(self) -> Self:
        if reason := why_unavailable():
            raise RuntimeError(reason)
        self.bin = programs.install(self._wanted_version)
        self.version = version_of(self.bin)
        with ExitStack() as cleanup:
            janitor = Janitor()
            cleanup.callback(janitor.close)
            self.directory, self.cgroup = janitor.directory, janitor.cgroup
            self._layout = Layout(self.version, self.feature_gates, self.bin, self.directory, self.cgroup)
            self.logs = self._layout.logs
            self.logs.mkdir()
            self.kubeconfig = self._layout.kubeconfig("outer")
            self.inner_kubeconfig = self._layout.kubeconfig("inner")
            with self._logs_on_failure():
                self._start(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, self.version.split(".")))

    def has_gate_on(self, name: str) -> bool:
        """Ask the API server, which knows the release's defaults as well as what it was told."""
        return name in self._control_plane.gates_on()

    @property
    def boot_id(self) -> str:
        """What the node's own processes read. A container mounts a new /proc, and sees the machine's."""
        return self._worker.boot_id

    def run(
        self,
        argv: Argv,
        *,
        env: Mapping[str, str] | None = None,
        stdin: str | None = None,
        check: bool = True,
        timeout: float = 120,
    ) -> subprocess.CompletedProcess[str]:
        """Run a command on the node, from the repository's root. `env` adds to the environment."""
        return self._worker.sandbox.run(argv, env, stdin=stdin, check=check, timeout=timeout)

    def spawn(self, name: str, argv: Argv, env: Mapping[str, str] | None = None) -> Process:
        """Like `run`, but in the background, with the output added to `logs/<name>.log`."""
        return self._worker.sandbox.spawn(name, argv, env)

    def path(self, inner: str | PurePosixPath) -> Path:
        """Where the test process finds a file of the node.

        Only /dev/shm, /var/lib, /var/log and /run are the node's own: the rest is shared with the machine.
        Paths in the last three stay good across a reboot, but do not show what is mounted below them.
        """
        return self._worker.path(inner)

    def load_image(self, archive: str | Path) -> None:
        """Import a Docker or OCI archive."""
        self._worker.load_image(Path(archive))

    def load_glibc_image(self) -> str:
        archive = self.directory / "glibc.tar"
        if not archive.exists():
            self.load_image(images.build_glibc_image(self.bin, archive))
        return images.GLIBC_IMAGE

    def stop_kubelet(self) -> None:
        self._worker.stop_kubelet()

    def start_kubelet(self) -> None:
        with self._logs_on_failure():
            self._worker.start_kubelet()
            self._worker.await_kubelet()

    def restart_kubelet(self) -> None:
        self.stop_kubelet()
        self.start_kubelet()

    def stop_api_server(self) -> None:
        self._control_plane.stop_api_server()

    def start_api_server(self) -> None:
        with self._logs_on_failure():
            self._control_plane.start_api_server()
            self._control_plane.await_api_server()

    def restart_api_server(self) -> None:
        self.stop_api_server()
        self.start_api_server()

    def stop_controllers(self) -> None:
        """Ends the scheduler and Kubernetes' controllers, until the gates are switched."""
        self._control_plane.stop_controllers()

    def require_controllers(self) -> None:
        """Raise if the scheduler or the controller manager has exited. Nothing starts them again."""
        self._control_plane.require_controllers()

    def switch_gates(self, feature_gates: Mapping[str, bool]) -> None:
        """Restart Kubernetes' programs with these gates in place of the old ones, as an upgrade does.

        etcd, running pods and spawned processes stay. Do not use it on a node that other tests share.
        """
        self.stop_controllers()
        self.stop_api_server()
        self.feature_gates = self._layout.feature_gates = dict(feature_gates)
        self.start_api_server()
        with self._logs_on_failure():
            self._control_plane.start_controllers()
            self._control_plane.await_controllers()
        self.restart_kubelet()

    def reboot(self) -> None:
        """Cut the worker's power and boot it again. Spawned processes die and are not started again."""
        with self._logs_on_failure():
            self._worker.power_off()
            self._worker.power_on()
        self.start_kubelet()

    def _start(self, cleanup: ExitStack) -> None:
        self._control_plane = ControlPlane(self._layout, cleanup)
        self._control_plane.start_etcd()
        self._control_plane.start_api_server()
        self._worker = Worker(self._layout, self._control_plane)
        cleanup.callback(self._worker.power_off)
        self._worker.power_on()
        self.load_image(images.build_busybox_image(self.bin, self.directory / "busybox.tar"))
        self._control_plane.await_api_server()
        self._control_plane.start_controllers()
        self._worker.start_kubelet()
        self._control_plane.await_controllers()
        self._worker.await_kubelet()

    @contextmanager
    def _logs_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            tails = "".join(_tail(log) for log in sorted(self.logs.glob("*.log")))
            raise RuntimeError(f"Kubernetes {self.version} did not start: {error}{tails}") from error


def _tail(log: Path) -> str:
    lines = log.read_text(errors="replace").splitlines()[-10:]
    return f"\n\n--- {log.name} ---\n" + "\n".join(line[:400] for line in lines)
