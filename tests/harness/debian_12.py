"""Debian 12's packages, unpacked into a folder. No install script runs, and the machine is left alone."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from .commands import run
from .programs import DEBIAN_KEYRING, DIE_WITH_PARENT, DOWNLOAD_TIMEOUT_SECONDS, debian_mirror


def unpack(packages: Sequence[str], folder: Path, with_dependencies: bool = False) -> None:
    state = folder / ".apt"
    for name in ("lists", "archives"):
        (state / name / "partial").mkdir(parents=True)
    (state / "status").touch()
    (state / "sources.list").write_text(f"deb [signed-by={DEBIAN_KEYRING}] {debian_mirror()} bookworm main\n")
    options = {
        "APT::Install-Recommends": "false",
        "APT::Sandbox::User": "root",
        "Debug::NoLocking": "true",
        "Dir::Cache": state,
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State": state,
        "Dir::State::Lists": state / "lists",
        "Dir::State::Status": state / "status",
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]
    fetch = ["install", "--download-only"] if with_dependencies else ["download"]
    for action in (["update"], [*fetch, *packages]):
        run([*apt, *action], wrapper=DIE_WITH_PARENT, cwd=state, timeout=DOWNLOAD_TIMEOUT_SECONDS)
    for package in state.rglob("*.deb"):
        run(["dpkg", "--extract", package, folder])
    shutil.rmtree(state)
