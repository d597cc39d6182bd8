"""Finds the NVIDIA Container Toolkit's CDI hook, if the host has one that works."""

import logging
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from adapters.nvml.host.files import stamp_of
from adapters.nvml.host.root import OWN_ROOT, CachedSearch, HostFile, Root, in_root, run
from core.errors import Code, GpuCallFailed, Problem
from core.model.container_edits import Hook

RETRY_SECONDS = 300
"""A program that failed its check is checked again after this long."""

_NAMES = ("nvidia-cdi-hook", "nvidia-ctk")
_DIRECTORIES = (
    "/usr/bin",
    "/usr/local/bin",
    "/usr/local/nvidia/toolkit",  # The GPU Operator
    "/bin",
    "/toolkit",
    "/home/kubernetes/bin/nvidia/toolkit",  # The GPU Operator on GKE
    "/opt/bin",  # Flatcar
    "/run/current-system/sw/bin",  # NixOS
)
_CONSEQUENCES = (
    "containers that gpudra sets up load the driver's libraries, but their ld.so.cache does not list them "
    "(which Triton 2.1 needs), their images' CUDA forward-compatibility libraries go unused, and they "
    "have no /dev/dri/by-path links"
)
_CHROOT_REFUSED = 125  # Only root may chroot, and anyone may run `gpudra doctor`.
_ESSENTIAL = frozenset({"create-symlinks", "update-ldcache"})
_COMMAND_LIST = re.compile(r"(?m)^COMMANDS:\n((?:[ \t].*\n?|\n)*)")
_COMMAND = re.compile(r"(?m)^[ \t]+([a-z][a-z-]*)")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HookProgram:
    """Describes a hook program that works, and builds the CDI hooks that run it."""

    host_path: str
    prefix: tuple[str, ...]
    subcommands: frozenset[str]

    def calls(self, subcommand: str, *args: str) -> tuple[Hook, ...]:
        """Return the hook that runs a subcommand, or nothing if this program is too old to have it."""
        if subcommand not in self.subcommands:
            return ()
        return (Hook(self.host_path, (*self.prefix, subcommand, *args), ("NVIDIA_CTK_DEBUG=false",)),)

    def links(self, targets: dict[str, str]) -> tuple[Hook, ...]:
        """Return the hook that makes these links, which are given with their targets."""
        args = [arg for link, target in targets.items() for arg in ("--link", f"{target}::{link}")]
        return self.calls("create-symlinks", *args) if args else ()


@dataclass(frozen=True)
class _Candidate:
    host_path: str
    """The container runtime runs the program by this path."""
    prefix: tuple[str, ...]
    command: tuple[str, ...]
    """This command runs the program from this process."""
    file: HostFile
    entry: Path
    """This process sees `host_path` here. It may be a link to the file."""

    def stamp(self) -> object:
        """Return a value that changes with the program, or with the `.real` file beside it.

        The GPU Operator installs the program as a script that runs that file.
        """
        local = self.file.local
        return os.path.lexists(self.entry), stamp_of(local), stamp_of(f"{local}.real")


@dataclass(frozen=True)
class _Check:
    stamp: object
    outcome: HookProgram | str
    """This is the usable program, or why it is not usable."""
    at: float


class HookFinder:
    """Looks for hook programs, checks them, and remembers the first that works."""

    def __init__(self, driver: Root, host: Root | None, chosen: Path | None, seconds: float) -> None:
        """Take the roots to search. `chosen` is a host path, and rules out any other program."""
        self._chosen = chosen
        self._seconds = seconds
        # This process's `/` counts as the host's only if the operator has named the path.
        self._roots = (driver, host or OWN_ROOT) if host or chosen else (driver,)
        self._host = host or (driver if driver.host == Path("/") else OWN_ROOT)
        self._searches = [CachedSearch(root, _find_files) for root in self._roots]
        self._checks: dict[_Candidate, _Check] = {}
        self._in_use: tuple[_Candidate, object, HookProgram] | None = None

    def current(self) -> HookProgram | None:
        """Return the chosen program, unless it has changed since `verify`. This runs nothing."""
        if not (in_use := self._in_use):
            return None
        candidate, stamp, program = in_use
        return program if candidate.stamp() == stamp else None

    def verify(self) -> Problem | None:
        """Choose the first usable program, or return a warning that there is none."""
        rejections: dict[Path, str] = {}
        for candidate in self._candidates():
            check = self._check(candidate)
            if isinstance(check.outcome, HookProgram):
                self._in_use = candidate, check.stamp, check.outcome
                return None
            # On most hosts /bin is a link to /usr/bin.
            rejections.setdefault(candidate.entry, f"{candidate.host_path} {check.outcome}")
        self._in_use = None
        return Problem(
            Code.NO_CDI_HOOK,
            f"This node has no usable CDI hook: {'; '.join(rejections.values()) or self._why_not_found()}; "
            f"{_CONSEQUENCES}",
            "Install the NVIDIA Container Toolkit, or name its nvidia-cdi-hook with --nvidia-cdi-hook-path "
            "or the chart's nvidiaCDIHookPath",
        )

    def _why_not_found(self) -> str:
        if self._chosen:
            return f"{self._chosen} cannot be seen from here"
        roots = " or ".join(dict.fromkeys(str(root.host) for root in self._roots))
        return f"neither {' nor '.join(_NAMES)} is in the usual directories under {roots}"

    def _candidates(self) -> Iterator[_Candidate]:
        for root, search in zip(self._roots, self._searches, strict=True):
            for file in search.result(self._chosen):
                yield self._candidate(root, file)

    def _candidate(self, root: Root, file: HostFile) -> _Candidate:
        """Work out how to run a file. A wrapper may depend on its own name, and on the host's paths."""
        directory, _, name = file.found_at.rpartition("/")
        entry = (found.local if (found := root.find(directory)) else root.local) / name
        is_ctk = (name if name.startswith(_NAMES) else file.path.name).startswith("nvidia-ctk")
        prefix = ("nvidia-ctk", "hook") if is_ctk else ("nvidia-cdi-hook",)
        # The runtime follows an absolute link from the host's `/`, which may lead out of a driver root.
        for path in str(root.host / file.found_at.lstrip("/")), file.host_path:
            if (on_host := self._host.find(path)) and _same(on_host.local, file.local):
                return _Candidate(path, prefix, in_root(self._host.local, path), file, entry)
        return _Candidate(file.host_path, prefix, (str(file.local),), file, file.local)

    def _check(self, candidate: _Candidate) -> _Check:
        """Check a program once until it changes. One that failed is retried, since that may be temporary."""
        last, stamp, now = self._checks.get(candidate), candidate.stamp(), time.monotonic()
        if last and last.stamp == stamp:
            worked = isinstance(last.outcome, HookProgram)
            if worked or now - last.at < RETRY_SECONDS:
                return last
        check = self._checks[candidate] = _Check(stamp, self._probe(candidate), now)
        if isinstance(check.outcome, HookProgram):
            _log.info("Containers are set up with the hook %s", candidate.host_path)
        elif not last or last.outcome != check.outcome:
            _log.warning("The hook %s is not used: it %s", candidate.host_path, check.outcome)
        return check

    def _probe(self, candidate: _Candidate) -> HookProgram | str:
        """Read the subcommands from the program's help: newer releases succeed even with one they lack."""
        args = *candidate.prefix[1:], "--help"
        try:
            outcome = run((*candidate.command, *args), self._seconds)
            if outcome.status == _CHROOT_REFUSED:
                outcome = run((candidate.file.local, *args), self._seconds)
        except GpuCallFailed as error:
            return f"gave no answer ({error.problem.cause})"
        subcommands = frozenset(_COMMAND.findall("".join(_COMMAND_LIST.findall(outcome.output))))
        if outcome.status:
            return str(outcome)
        if lacking := _ESSENTIAL - subcommands:
            return f"lacks {' and '.join(sorted(lacking))}"
        return HookProgram(candidate.host_path, candidate.prefix, subcommands)


def _same(one: Path, other: Path) -> bool:
    return (stamp := stamp_of(one)) is not None and stamp == stamp_of(other)


def _find_files(root: Root, chosen: Path | None) -> list[HostFile]:
    if chosen:
        paths = [f"/{chosen.relative_to(root.host)}"] if chosen.is_relative_to(root.host) else []
    else:
        paths = [f"{directory}/{name}" for name in _NAMES for directory in (*root.search_path, *_DIRECTORIES)]
    return list(filter(None, map(root.find, paths)))
