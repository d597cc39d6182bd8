"""The container toolkit's hook program, if the host has one that works."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from adapters.nvml.files import Stamp, stamp_of
from adapters.nvml.programs import run
from adapters.nvml.root import File, Root, Search
from core.edits import Hook
from core.problems import GpuCallFailed

_NAMES = ("nvidia-cdi-hook", "nvidia-ctk")
_FOLDERS = ("/usr/bin", "/usr/local/bin", "/usr/local/nvidia/toolkit", "/bin", "/toolkit")
_ESSENTIAL = frozenset({"create-symlinks", "update-ldcache"})
_COMMAND_LIST = re.compile(r"(?m)^COMMANDS:\n((?:[ \t].*\n?|\n)*)")
_COMMAND = re.compile(r"(?m)^[ \t]+([a-z][a-z-]*)")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HookProgram:
    host_path: str
    prefix: tuple[str, ...]
    subcommands: frozenset[str]

    def calls(self, subcommand: str, *args: str) -> tuple[Hook, ...]:
        """Nothing, if this program is too old to have the subcommand."""
        if subcommand not in self.subcommands:
            return ()
        return (Hook(self.host_path, (*self.prefix, subcommand, *args), ("NVIDIA_CTK_DEBUG=false",)),)

    def links(self, targets: dict[str, str]) -> tuple[Hook, ...]:
        args = [arg for link, target in targets.items() for arg in ("--link", f"{target}::{link}")]
        return self.calls("create-symlinks", *args) if args else ()


class HookFinder:
    def __init__(self, roots: Sequence[Root], chosen: Path | None, seconds: float) -> None:
        """`chosen` is a host path, and rules out any other program."""
        self._chosen = chosen
        self._seconds = seconds
        self._searches = [Search(root, _candidates) for root in roots]
        self._verdicts: dict[tuple[File, Stamp | None], HookProgram | None] = {}
        self._in_use: tuple[File, Stamp | None, HookProgram] | None = None
        self._missed_chosen = False

    def current(self) -> HookProgram | None:
        """Runs nothing. A program that has changed since `verify` is not trusted until the next one."""
        if not (in_use := self._in_use):
            return None
        file, stamp, program = in_use
        return program if stamp_of(file.local) == stamp else None

    def verify(self) -> None:
        """Asks each program once, until it changes."""
        files = [file for search in self._searches for file in search.result(self._chosen)]
        if self._chosen and not files and not self._missed_chosen:
            _log.warning("The hook %s cannot be seen from here, so containers get none", self._chosen)
        self._missed_chosen = not files
        self._in_use = self._first_usable(files)

    def _first_usable(self, files: Iterable[File]) -> tuple[File, Stamp | None, HookProgram] | None:
        for file in files:
            key = file, stamp_of(file.local)
            if key not in self._verdicts:
                self._verdicts[key] = self._question(file)
            if program := self._verdicts[key]:
                return (*key, program)
        return None

    def _question(self, file: File) -> HookProgram | None:
        """Only the help tells: newer releases succeed with any subcommand, even one they lack."""
        prefix = ("nvidia-ctk", "hook") if file.path.name.startswith("nvidia-ctk") else ("nvidia-cdi-hook",)
        try:
            outcome = run((file.local, *prefix[1:], "--help"), self._seconds)
        except GpuCallFailed as error:
            _log.warning("The hook %s is not used: %s", file.host_path, error.problem.cause)
            return None
        subcommands = frozenset(_COMMAND.findall("".join(_COMMAND_LIST.findall(outcome.output))))
        if outcome.status or not subcommands >= _ESSENTIAL:
            reason = outcome if outcome.status else f"lacks {' and '.join(sorted(_ESSENTIAL - subcommands))}"
            _log.warning("The hook %s is not used: it %s", file.host_path, reason)
            return None
        _log.info("Containers are set up with the hook %s", file.host_path)
        return HookProgram(file.host_path, prefix, subcommands)


def _candidates(root: Root, chosen: Path | None) -> list[File]:
    if chosen:
        paths = [str(chosen.relative_to(root.host))] if chosen.is_relative_to(root.host) else []
    else:
        paths = [f"{folder}/{name}" for name in _NAMES for folder in _FOLDERS]
    return list(filter(None, map(root.find, paths)))
