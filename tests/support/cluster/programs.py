"""Installs the node's programs into a cache directory, and changes nothing else on the machine."""

import hashlib
import os
import shutil
from functools import partial
from pathlib import Path

from . import debian
from .cache import DIE_WITH_PARENT, DOWNLOAD_TIMEOUT_SECONDS, cached
from .commands import run
from .release import PROGRAMS, UnusablePrograms, version_of
from .worker import PRIVATE_DIRECTORIES

BIN_VARIABLE = "GPUDRA_KUBERNETES_BIN"
DEFAULT_VERSION = "1.34.3"
VERSIONS = (DEFAULT_VERSION, "1.33.4", "1.32.3", "1.23.6")

FROM_DEBIAN = ("containerd", "containerd-shim-runc-v2", "ctr", "etcd", "busybox")
FROM_TOOLS = ("bin/runc", "bin/helm", "lib/cni/bridge", "lib/cni/host-local", "lib/cni/loopback")


def install(version: str | None = None) -> Path:
    """Return a directory with every program that a node of this Kubernetes version needs.

    With no version, Kubernetes' own programs are those of GPUDRA_KUBERNETES_BIN, or else of DEFAULT_VERSION.
    """
    if version is None and (given := given_directory()):
        digest = hashlib.sha256(bytes(given)).hexdigest()[:16]
        return cached(f"bin-given-{digest}", partial(_link_programs, given))
    version = version or DEFAULT_VERSION
    packages = [f"kubernetes-{part}={version}" for part in ("server", "node", "client")]
    kubernetes = cached(f"kubernetes-{version}", partial(_create_conda_env, packages))
    return cached(f"bin-{version}", partial(_link_programs, kubernetes / "bin"))


def given_directory() -> Path | None:
    """Return the directory that GPUDRA_KUBERNETES_BIN names, if it is set. Raise if that is of no use."""
    if not (value := os.environ.get(BIN_VARIABLE)):
        return None
    directory = Path(value).resolve()
    try:
        version_of(directory)
        for private in PRIVATE_DIRECTORIES:
            if any((directory / name).resolve().is_relative_to(private) for name in PROGRAMS):
                raise UnusablePrograms(f"the test node has a {private} of its own, which hides {directory}")
    except UnusablePrograms as error:
        remedy = f"Set it to a directory with {', '.join(PROGRAMS)} of one release, or unset it."
        raise UnusablePrograms(f"{BIN_VARIABLE}: {error}. {remedy}") from error
    return directory


def _link_programs(kubernetes: Path, directory: Path) -> None:
    from_debian = cached("debian-13", _unpack_debian_packages)
    tools = cached("tools", partial(_create_conda_env, ["runc", "cni-plugins", "kubernetes-helm"]))
    directory.mkdir()
    for program in (
        *(from_debian / "usr/bin" / name for name in FROM_DEBIAN),
        *(tools / name for name in FROM_TOOLS),
    ):
        (directory / program.name).symlink_to(program.resolve(strict=True))
    for name in PROGRAMS:  # Not resolved, since a given directory's own links may change between runs.
        (directory / name).symlink_to(kubernetes / name)


def _create_conda_env(packages: list[str], directory: Path) -> None:
    # A package cache of its own, so that two installs share nothing; its files live on as hard links.
    downloads = directory.with_name(f"{directory.name}.downloads")
    shutil.rmtree(downloads, ignore_errors=True)
    run(
        ["micromamba", "create", "--yes", "--quiet", "--prefix", directory, "-c", "conda-forge", *packages],
        wrapper=DIE_WITH_PARENT,
        env={**os.environ, "CONDA_PKGS_DIRS": str(downloads)},
        timeout=DOWNLOAD_TIMEOUT_SECONDS,
    )
    shutil.rmtree(downloads, ignore_errors=True)


def _unpack_debian_packages(directory: Path) -> None:
    """Debian 13 has a containerd with CDI and a recent etcd, and both also run on Debian 12."""
    debian.unpack(debian.DEBIAN_13, ["containerd", "etcd-server", "busybox-static"], directory)
