"""The two ways to make a container's dynamic loader find the driver's libraries.

Neither sets LD_LIBRARY_PATH, which would replace the pod's own.
"""

import posixpath
from collections.abc import Sequence

from adapters.nvml.hook import HookProgram
from adapters.nvml.libraries import CUDA, MULTIARCH, NVML, Library
from core.edits import ContainerEdits, Mount

# glibc searches one of these with no cache and no configuration: the first on Debian and Ubuntu, the second
# on Red Hat and SUSE. Nothing says which kind an image is, so it gets both.
_DEFAULT_FOLDERS = (f"/usr/lib/{MULTIARCH}", "/usr/lib64")
# NVIDIA's CUDA images have this on their LD_LIBRARY_PATH, which programs search when ld.so.cache fails them.
_CUDA_IMAGE_FOLDER = "/usr/local/nvidia/lib64"


def without_hook(libraries: Sequence[Library]) -> ContainerEdits:
    """A mount stands in for each link. The loader sees that they are one file, and loads it once.

    The image's ld.so.cache stays as it is: one of ours would hide the image's own libraries. Triton asks
    that cache where to link libcuda from, unless its variable tells it.
    """
    mounts = (
        Mount(f"{folder}/{name}", library.file.host_path)
        for folder in (*_DEFAULT_FOLDERS, _CUDA_IMAGE_FOLDER)
        for library in libraries
        if folder != _CUDA_IMAGE_FOLDER or library.soname in (CUDA, NVML)
        for name in (library.soname, *library.aliases)
    )
    return ContainerEdits(env=(f"TRITON_LIBCUDA_PATH={_CUDA_IMAGE_FOLDER}",), mounts=tuple(mounts))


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
            *hook.calls("update-application-profile"),
        ),
    )
