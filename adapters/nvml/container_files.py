"""What a container on real cards gets. This is on the path of every prepare, so it only looks at files."""

from contextlib import suppress

from adapters.nvml import driver_files, linking, pci
from adapters.nvml.device_nodes import CAPABILITIES, DeviceNodes, NodeMaker
from adapters.nvml.hook import HookFinder, HookProgram
from adapters.nvml.kernel import Kernel
from adapters.nvml.libraries import find_libraries, find_nvml
from adapters.nvml.root import Root, Search
from core.cards import Card, Driver
from core.edits import ContainerEdits, DeviceNode
from core.mig import Partition
from core.problems import Code, Unreachable


class ContainerFiles:
    def __init__(self, root: Root, nodes: DeviceNodes, hooks: HookFinder, kernel: Kernel) -> None:
        self._root = root
        self._nodes = nodes
        self._hooks = hooks
        self._kernel = kernel
        self._installed = Search(root, self._find_installed)

    def get_ready(self, driver: Driver) -> None:
        """Does the slow parts ahead of time. What is missing is reported to whoever asks for it."""
        self._hooks.verify()
        with suppress(Unreachable):
            self._installed.result((driver.version, self._hooks.current()))

    def driver_edits(self, driver: Driver) -> ContainerEdits:
        # Nodes and sockets are few, and live in folders that change too often to be worth remembering.
        return self._installed.result((driver.version, self._hooks.current())) + ContainerEdits(
            device_nodes=self._nodes.find(
                ("nvidiactl", "nvidia-uvm"), ("nvidia-uvm-tools", "nvidia-modeset")
            ),
            mounts=tuple(driver_files.sockets(self._root)),
        )

    def card_edits(self, card: Card) -> ContainerEdits:
        drm = pci.drm_nodes(card.pci_bus_id, self._kernel.sys_root) if card.pci_bus_id else []
        nodes = self._nodes.find([f"nvidia{card.minor}"], (f"dri/{name}" for name in drm))
        hook = self._hooks.current()
        return ContainerEdits(device_nodes=nodes, hooks=hook.links(_by_path(card, nodes)) if hook else ())

    def partition_edits(self, card: Card, partition: Partition, maker: NodeMaker | None) -> ContainerEdits:
        instance = f"gpu{card.minor}/gi{partition.instance_id}"
        minors = map(self._capability_minor, (instance, f"{instance}/ci{partition.compute_id}"))
        capabilities = {f"{CAPABILITIES}/nvidia-cap{minor}": minor for minor in minors}
        if maker:
            # A switch of MIG mode can give the card a minor that has no node yet.
            maker.provide({f"nvidia{card.minor}": card.minor, **capabilities})
        return self.card_edits(card) + ContainerEdits(device_nodes=self._nodes.find(capabilities, ()))

    def _capability_minor(self, capability: str) -> int:
        if (minor := self._kernel.capability_minor(capability)) is None:
            cause = f"/proc/driver/nvidia-caps/mig-minors does not list {capability}"
            raise Unreachable(Code.DRIVER_FILES_MISSING, cause, "Run gpudra in a privileged container")
        return minor

    def _find_installed(self, root: Root, key: tuple[str | None, HookProgram | None]) -> ContainerEdits:
        version, hook = key[0] or _version_on_disk(root), key[1]
        libraries = find_libraries(root, version)
        others = (
            *driver_files.programs(root),
            *driver_files.firmware(root, version, self._kernel),
            *driver_files.graphics_configs(root),
            *driver_files.xorg_modules(root, version, libraries[0].file.path.parent),
        )
        linked = linking.with_hook(libraries, hook, version) if hook else linking.without_hook(libraries)
        return linked + ContainerEdits(mounts=others)


def _version_on_disk(root: Root) -> str:
    if nvml := find_nvml(root):
        return nvml.path.name.partition(".so.")[2]
    raise Unreachable(
        Code.DRIVER_FILES_MISSING,
        f"The driver's libraries are not under {root.host}",
        "Install the driver, or point --nvidia-driver-root at it",
    )


def _by_path(card: Card, nodes: tuple[DeviceNode, ...]) -> dict[str, str]:
    """The links that udev would have made, by which programs tell one card's DRM nodes from another's."""
    return {
        f"/dev/dri/by-path/pci-{card.pci_bus_id}-{kind}": f"../{node.path.removeprefix('/dev/dri/')}"
        for node in nodes
        for kind in ("card", "render")
        if node.path.startswith(f"/dev/dri/{kind}")
    }
