"""Installs the node's programs into a cache folder, and changes nothing else on the machine."""

import fcntl
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .commands import run

DEFAULT_VERSION = "1.34.3"
VERSIONS = (DEFAULT_VERSION, "1.33.4", "1.32.3", "1.23.6")
DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
DOWNLOAD_TIMEOUT_SECONDS = 900

# An installer that outlived a killed test run would go on writing after its lock was released.
DIE_WITH_PARENT = ("setpriv", "--pdeathsig", "KILL")

FROM_DEBIAN = ("containerd", "containerd-shim-runc-v2", "ctr", "etcd", "busybox")
FROM_TOOLS = ("bin/runc", "bin/helm", "lib/cni/bridge", "lib/cni/host-local", "lib/cni/loopback")
FROM_KUBERNETES = ("kubectl", "kubelet", "kube-apiserver", "kube-scheduler", "kube-controller-manager")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpudra"


def install(version: str) -> Path:
    """Return a folder with every program that a node of this Kubernetes version needs."""
    return _once(f"bin-{version}", partial(_link_programs, version))


def debian_mirror() -> str | None:
    listing = run(["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"], check=False)
    return next((uri for uri in listing.stdout.split() if uri.endswith("/debian/")), None)


def _once(name: str, fill: Callable[[Path], None]) -> Path:
    """Fill a cache entry under a lock. One without its marker was interrupted, and is made again."""
    folder = cache_folder() / name
    marker = folder / ".complete"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            shutil.rmtree(folder, ignore_errors=True)
            fill(folder)
            marker.touch()
    return folder


def _link_programs(version: str, folder: Path) -> None:
    debian = _once("debian-13", _unpack_debian_packages)
    tools = _once("tools", partial(_create_conda_env, ["runc", "cni-plugins", "kubernetes-helm"]))
    packages = [f"kubernetes-{part}={version}" for part in ("server", "node", "client")]
    kubernetes = _once(f"kubernetes-{version}", partial(_create_conda_env, packages))
    folder.mkdir()
    for program in (
        *(debian / "usr/bin" / name for name in FROM_DEBIAN),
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
    state = folder / "apt"
    for name in ("lists", "archives"):
        (state / name / "partial").mkdir(parents=True)
    (state / "sources.list").write_text(f"deb [signed-by={DEBIAN_KEYRING}] {debian_mirror()} trixie main\n")
    options = {
        "APT::Sandbox::User": "root",
        "Dir::Cache": state,
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": state / "lists",
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]
    for action in (["update"], ["download", "containerd", "etcd-server", "busybox-static"]):
        run([*apt, *action], wrapper=DIE_WITH_PARENT, cwd=state, timeout=DOWNLOAD_TIMEOUT_SECONDS)
    for package in state.glob("*.deb"):
        run(["dpkg", "--extract", package, folder])
    shutil.rmtree(state)
