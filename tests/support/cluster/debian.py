"""Debian's packages, unpacked into a directory. No install script runs, and the machine is left alone."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .cache import DIE_WITH_PARENT, DOWNLOAD_TIMEOUT_SECONDS
from .commands import run

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
DEBIAN_12 = "bookworm main"
DEBIAN_13 = "trixie main"


def mirror() -> str | None:
    allocatable = run(
        ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"], check=False
    )
    return next((uri for uri in allocatable.stdout.split() if uri.endswith("/debian/")), None)


def unpack(archive: str, packages: Sequence[str], directory: Path, with_dependencies: bool = False) -> None:
    """Unpack binary packages. `archive` is a suite and its component, as in sources.list."""
    fetch = ["install", "--download-only"] if with_dependencies else ["download"]
    with _downloaded("deb", archive, [*fetch, *packages], directory) as downloads:
        for package in downloads.rglob("*.deb"):
            run(["dpkg", "--extract", package, directory])


def unpack_source(archive: str, package: str, patterns: Sequence[str], directory: Path) -> None:
    """Unpack the files of a package's upstream source that match these patterns."""
    with _downloaded("deb-src", archive, ["source", "--download-only", package], directory) as downloads:
        (tarball,) = downloads.glob("*.orig.tar.?z")
        run(["tar", "-xf", tarball, "-C", directory, "--strip-components=1", "--wildcards", *patterns])


@contextmanager
def _downloaded(kind: str, archive: str, action: Sequence[str], directory: Path) -> Iterator[Path]:
    state = directory / ".apt"
    for name in ("lists", "archives"):
        (state / name / "partial").mkdir(parents=True)
    (state / "status").touch()
    (state / "sources.list").write_text(f"{kind} [signed-by={KEYRING}] {mirror()} {archive}\n")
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
    for words in (["update"], action):
        run([*apt, *words], wrapper=DIE_WITH_PARENT, cwd=state, timeout=DOWNLOAD_TIMEOUT_SECONDS)
    yield state
    shutil.rmtree(state)
