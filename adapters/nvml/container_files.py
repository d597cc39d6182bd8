"""What a container on real cards gets. This is on the path of every prepare, so it only looks at files."""

from contextlib import suppress
from pathlib import Path

from adapters.nvml import driver_files, linking, pci
from adapters.nvml.device_nodes import CAPABILITIES, DeviceNodes, NodeMaker
from adapters.nvml.extra_devices import find_extras
from adapters.nvml.hook import HookFinder, HookProgram
from adapters.nvml.kernel import Kernel
from adapters.nvml.libraries import find_libraries, find_nvml, library_missing
from adapters.nvml.root import Root, Search
from core.cards import Card, Driver, Survey
from core.edits import ContainerEdits, DeviceNode
from core.extras import Extras
from core.mig import Partition
from core.problems import Code, Problem, Unreachable


class ContainerFiles:
    def __init__(
        self,
        root: Root,
        host: Root | None,
        kernel: Kernel,
        hook: Path | None,
        may_write: bool,
        seconds: float,
    ) -> None:
        self._root = root
        self._nodes = DeviceNodes(root, host, kernel)
        self._maker = NodeMaker(self._nodes, root, kernel, seconds) if may_write else None
        self._hooks = HookFinder(root, host, hook, seconds)
        self._kernel = kernel
        self._installed = Search(root, self._find_installed)

    def get_ready(self, survey: Survey) -> list[Problem]:
        """Does the slow parts ahead of time, and returns warnings. What is missing fails whoever asks."""
        if self._maker:  # Even with no card, since a card may be left out for want of a node.
            self._maker.repair(survey.cards)
        no_hook = self._hooks.verify()
        with suppress(Unreachable):
            self._installed.result((survey.driver.version, self._hooks.current()))
        return [no_hook] if no_hook and survey.cards else []

    def provide_node(self, card: Card) -> None:
        """Make the card's node if it is missing, as it may be once a switch of MIG mode changes the minor."""
        if self._maker:
            self._maker.provide({f"nvidia{card.minor}": card.minor})

    def driver_edits(self, driver: Driver) -> ContainerEdits:
        # Nodes and sockets are few, and live in folders that change too often to be worth remembering.
        return self._installed.result((driver.version, self._hooks.current())) + ContainerEdits(
            device_nodes=self._nodes.find(
                ("nvidiactl", "nvidia-uvm"), ("nvidia-uvm-tools", "nvidia-modeset")
            ),
            mounts=tuple(driver_files.sockets(self._root)),
        )

    def extra_edits(self, extras: Extras) -> tuple[ContainerEdits, list[Problem]]:
        return find_extras(extras, self._nodes, self._root, self._kernel)

    def card_edits(self, card: Card) -> ContainerEdits:
        drm = pci.drm_nodes(card.pci_bus_id, self._kernel.sys_root) if card.pci_bus_id else []
        nodes = self._nodes.find([f"nvidia{card.minor}"], (f"dri/{name}" for name in drm))
        hook = self._hooks.current()
        return ContainerEdits(device_nodes=nodes, hooks=hook.links(_by_path(card, nodes)) if hook else ())

    def partition_edits(self, card: Card, partition: Partition) -> ContainerEdits:
        instance = f"gpu{card.minor}/gi{partition.instance_id}"
        minors = map(self._capability_minor, (instance, f"{instance}/ci{partition.compute_id}"))
        capabilities = {f"{CAPABILITIES}/nvidia-cap{minor}": minor for minor in minors}
        if self._maker:
            # A switch of MIG mode can give the card a minor that has no node yet.
            self._maker.provide({f"nvidia{card.minor}": card.minor, **capabilities})
        return self.card_edits(card) + ContainerEdits(device_nodes=self._nodes.find(capabilities, ()))

    def _capability_minor(self, capability: str) -> int:
        if (minor := self._kernel.capability_minor(capability)) is None:
            cause = f"/proc/driver/nvidia-caps/mig-minors does not list {capability}"
            raise Unreachable(Code.DRIVER_FILES_MISSING, cause, "Run gpudra in a privileged container")
        return minor

    def _find_installed(self, root: Root, key: tuple[str | None, HookProgram | None]) -> ContainerEdits:
        version, hook = key[0] or _version_on_disk(root), key[1]
        libraries = find_libraries(root, version)
        folder = libraries[0].file.path.parent
        others = (
            *driver_files.programs(root),
            *driver_files.firmware(root, version, self._kernel, folder),
            *driver_files.graphics_configs(root, folder),
            *driver_files.xorg_modules(root, version, folder),
            *driver_files.nix_store(root, libraries[0].file),
        )
        linked = linking.with_hook(libraries, hook, version) if hook else linking.without_hook(libraries)
        return linked + ContainerEdits(mounts=others)


def _version_on_disk(root: Root) -> str:
    if nvml := find_nvml(root):
        return nvml.path.name.partition(".so.")[2]
    raise Unreachable(Code.DRIVER_FILES_MISSING, *library_missing(root))


def _by_path(card: Card, nodes: tuple[DeviceNode, ...]) -> dict[str, str]:
    """The links that udev would have made, by which programs tell one card's DRM nodes from another's."""
    return {
        f"/dev/dri/by-path/pci-{card.pci_bus_id}-{kind}": f"../{node.path.removeprefix('/dev/dri/')}"
        for node in nodes
        for kind in ("card", "render")
        if node.path.startswith(f"/dev/dri/{kind}")
    }
