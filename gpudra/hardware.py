"""Builds the GPU adapters. Each is imported only by a process that uses it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from adapters.disk.boot import read_boot_id
from core.ports.gpus import Gpus
from core.problems import BadInput, Code
from gpudra.settings import DriverPaths, simulation_folder

if TYPE_CHECKING:
    from adapters.fake_gpu.layout import CardSpec
    from adapters.fake_gpu.machine import Machine

_SPEC_KEY = "gpudra.dev/fake-gpus"
# Where NVIDIA's manifests mount the host's driver root.
_MOUNTED_DRIVER_ROOT = Path("/driver-root")


def driver_root(paths: DriverPaths) -> Path:
    """As this process sees it."""
    return paths.container_root or (
        _MOUNTED_DRIVER_ROOT if _MOUNTED_DRIVER_ROOT.is_dir() else paths.host_root
    )


def real_gpus(paths: DriverPaths, may_write: bool) -> Gpus:
    from adapters.nvml.gpus import NvmlGpus

    return NvmlGpus(
        host_driver_root=paths.host_root,
        container_driver_root=driver_root(paths),
        hook_path=paths.hook,
        host_root=paths.host_seen_at,
        create_device_nodes=may_write,
        search_path=paths.search_path,
    )


def simulated_gpus(machine: "Machine", folder: Path | None = None) -> Gpus:
    """`folder` is for the files that containers are given, if any will run."""
    from adapters.fake_gpu.container_files import ContainerFiles
    from adapters.fake_gpu.gpus import FakeGpus

    return FakeGpus(machine, ContainerFiles(folder and folder / "for-containers"))


def read_spec(spec: str) -> tuple["CardSpec", ...]:
    from adapters.fake_gpu.spec import names_a_file, parse_spec

    if not names_a_file(spec):
        return parse_spec(spec)
    from adapters.fake_gpu.custom import read_custom_cards
    from adapters.files.reader import read_one

    return read_custom_cards(read_one(Path(spec)))


def spec_of_node(labels: Mapping[str, str], annotations: Mapping[str, str]) -> str | None:
    """A label's value cannot hold `:` or `,`, so there they are written `.` and `_`."""
    from adapters.fake_gpu.spec import parse_spec

    spec = annotations.get(_SPEC_KEY) or labels.get(_SPEC_KEY, "").replace(".", ":").replace("_", ",")
    try:
        if spec:
            parse_spec(spec)  # Never a path: whoever edits a Node may not read the agent's files.
    except BadInput as error:
        cause = f"The Node's {_SPEC_KEY} is wrong: {error.problem.cause}"
        raise BadInput(error.problem.code, cause, error.problem.remedy) from error
    return spec or None


def new_machine(
    spec: str, node_name: str, boot_id: Callable[[], str], folder: Path | None = None
) -> "Machine":
    """With a folder its state is on disk, and the same cards go on from where they were."""
    from adapters.fake_gpu.layout import lay_out
    from adapters.fake_gpu.machine import Machine
    from adapters.fake_gpu.store import DiskStore, MemoryStore

    machine = Machine(DiskStore(folder) if folder else MemoryStore(), boot_id)
    machine.install(lay_out(read_spec(spec), node_name))
    return machine


def agents_machine(plugins_folder: Path, boot_id: Callable[[], str] = read_boot_id) -> "Machine":
    """The simulated machine of the agent on this node, whether or not it is running."""
    from adapters.fake_gpu.machine import Machine
    from adapters.fake_gpu.store import DiskStore

    store = DiskStore(folder := simulation_folder(plugins_folder))
    if not store.exists():
        raise BadInput(
            Code.NO_SIMULATED_GPUS,
            f"There are no simulated cards in {folder}",
            "Run as root beside `gpudra run --fake-gpus`, with the same --kubelet-plugins-directory-path",
        )
    return Machine(store, boot_id)
