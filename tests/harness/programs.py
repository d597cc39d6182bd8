"""Installs the node's programs into a cache folder, and changes nothing else on the machine."""

import os
import shutil
from functools import partial
from pathlib import Path

from . import debian
from .cache import DIE_WITH_PARENT, DOWNLOAD_TIMEOUT_SECONDS, cached
from .commands import run

DEFAULT_VERSION = "1.34.3"
VERSIONS = (DEFAULT_VERSION, "1.33.4", "1.32.3", "1.23.6")

FROM_DEBIAN = ("containerd", "containerd-shim-runc-v2", "ctr", "etcd", "busybox")
FROM_TOOLS = ("bin/runc", "bin/helm", "lib/cni/bridge", "lib/cni/host-local", "lib/cni/loopback")
FROM_KUBERNETES = ("kubectl", "kubelet", "kube-apiserver", "kube-scheduler", "kube-controller-manager")


def install(version: str) -> Path:
    """Return a folder with every program that a node of this Kubernetes version needs."""
    return cached(f"bin-{version}", partial(_link_programs, version))


def _link_programs(version: str, folder: Path) -> None:
    from_debian = cached("debian-13", _unpack_debian_packages)
    tools = cached("tools", partial(_create_conda_env, ["runc", "cni-plugins", "kubernetes-helm"]))
    packages = [f"kubernetes-{part}={version}" for part in ("server", "node", "client")]
    kubernetes = cached(f"kubernetes-{version}", partial(_create_conda_env, packages))
    folder.mkdir()
    for program in (
        *(from_debian / "usr/bin" / name for name in FROM_DEBIAN),
        *(tools / name for name in FROM_TOOLS),
        *(kubernetes / "bin" / name for name in FROM_KUBERNETES),
    ):
        (folder / program.name).symlink_to(program.resolve(strict=True))


def _create_conda_env(packages: list[str], folder: Path) -> None:
    # A package cache of its own, so that two installs share nothing; its files live on as hard links.
    downloads = folder.with_name(f"{folder.name}.downloads")
    shutil.rmtree(downloads, ignore_errors=True)
    run(
        ["micromamba", "create", "--yes", "--quiet", "--prefix", folder, "-c", "conda-forge", *packages],
        wrapper=DIE_WITH_PARENT,
        env={**os.environ, "CONDA_PKGS_DIRS": str(downloads)},
        timeout=DOWNLOAD_TIMEOUT_SECONDS,
    )
    shutil.rmtree(downloads, ignore_errors=True)


def _unpack_debian_packages(folder: Path) -> None:
    """Debian 13 has a containerd with CDI and a recent etcd, and both also run on Debian 12."""
    debian.unpack(debian.DEBIAN_13, ["containerd", "etcd-server", "busybox-static"], folder)
