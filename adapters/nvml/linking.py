"""The two ways to make a container's dynamic loader find the driver's libraries.

Neither sets LD_LIBRARY_PATH, which would replace the pod's own.
"""

import posixpath
from collections.abc import Sequence

from adapters.nvml.hook import HookProgram
from adapters.nvml.libraries import MULTIARCH, Library
from core.edits import ContainerEdits, Mount

# glibc searches one of these with no cache and no configuration: the first on Debian and Ubuntu, the second
# on Red Hat and SUSE. Nothing says which kind an image is, so it gets both.
_DEFAULT_FOLDERS = (f"/usr/lib/{MULTIARCH}", "/usr/lib64")


def without_hook(libraries: Sequence[Library]) -> ContainerEdits:
    """A mount stands in for each link. The loader sees that they are one file, and loads it once."""
    mounts = (
        Mount(f"{folder}/{name}", library.file.host_path)
        for folder in _DEFAULT_FOLDERS
        for library in libraries
        for name in (library.soname, *library.aliases)
    )
    return ContainerEdits(mounts=tuple(mounts))


def with_hook(libraries: Sequence[Library], hook: HookProgram, version: str) -> ContainerEdits:
    """As NVIDIA's own tools do it: the files under their full names, then links, then the loader's cache."""
    on_host = str(libraries[0].file.path.parent)
    folder = on_host if on_host in _DEFAULT_FOLDERS else _DEFAULT_FOLDERS[-1]
    links = {
        f"{folder}/{link}": posixpath.relpath(f"/{library.name}", posixpath.dirname(f"/{link}"))
        for library in libraries
        for link in (library.soname, *library.aliases)
        if link != library.name
    }
    return ContainerEdits(
        env=(f"NVIDIA_CTK_LIBCUDA_DIR={folder}",),
        mounts=tuple(Mount(f"{folder}/{library.name}", library.file.host_path) for library in libraries),
        hooks=(
            *hook.links(links),
            *hook.calls("enable-cuda-compat", f"--host-driver-version={version}"),
            *hook.calls("update-ldcache", "--folder", folder),
            *hook.calls("disable-device-node-modification"),
        ),
    )
