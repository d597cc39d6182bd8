"""What a directory of Kubernetes programs says of itself: its version, and its feature gates."""

import os
import re
from functools import cache
from pathlib import Path

from .commands import CommandFailed, run

SERVERS = ("kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubelet")
PROGRAMS = (*SERVERS, "kubectl")


class UnusablePrograms(Exception):
    """The directory does not hold one release of Kubernetes."""


@cache
def version_of(directory: Path) -> str:
    """Return the API server's version, such as 1.36.3, once the other programs are found to go with it."""
    if not directory.is_dir():
        raise UnusablePrograms(f"{directory} is not a directory")
    if missing := [name for name in PROGRAMS if not _is_program(directory / name)]:
        raise UnusablePrograms(f"{directory} has no executable {', '.join(missing)}")
    versions = {name: _version_of_program(directory / name) for name in SERVERS}
    if len({version.rpartition(".")[0] for version in versions.values()}) > 1:
        listed = ", ".join(f"{name} {version}" for name, version in versions.items())
        raise UnusablePrograms(f"{directory} mixes minor releases: {listed}")
    return versions["kube-apiserver"]


@cache
def gates_off_by_default(directory: Path) -> frozenset[str]:
    """Return the gates that are off until asked for. The rest are on, locked, removed or yet to come."""
    text = run([directory / "kube-apiserver", "--help"]).stdout
    return frozenset(re.findall(r"(\w+)=true\|false \(\w+ - default=false\)", text))


def _is_program(path: Path) -> bool:
    return path.is_file() and os.access(path, os.X_OK)


def _version_of_program(path: Path) -> str:
    try:
        said = run([path, "--version"]).stdout.strip()
    except (OSError, CommandFailed) as error:
        raise UnusablePrograms(f"{path} does not run: {error}") from error
    if not (match := re.match(r"Kubernetes v(1\.\d+\.\d+)", said)):
        raise UnusablePrograms(f"{path} gives its version as {said!r}, which names no release of Kubernetes")
    return match[1]
