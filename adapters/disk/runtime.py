"""Reads containerd's config file, which `doctor --local` falls back on when no runtime answers."""

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from core.problems import Code, Problem

_CONTAINERD_CONFIG = Path("/etc/containerd/config.toml")
_CRI_PLUGINS = ("io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime")


def cdi_problem(host_root: Path) -> Problem | None:
    """Only a config that turns CDI off says anything, since the default depends on containerd's version."""
    if (_containerd_cri(host_root) or {}).get("enable_cdi", True):
        return None
    return Problem(
        Code.CDI_DISABLED,
        f"CDI is not enabled in {_CONTAINERD_CONFIG}, so containerd would start pods without their GPUs",
        f'Set enable_cdi = true under [plugins."{_CRI_PLUGINS[0]}"], and restart containerd',
    )


def _containerd_cri(host_root: Path) -> dict[str, Any] | None:
    files, settings = _containerd_files(host_root), {}
    for config in files:
        for plugin in _CRI_PLUGINS:
            with suppress(KeyError, TypeError, ValueError):
                settings.update(config["plugins"][plugin])
    return settings if files else None


def _containerd_files(host_root: Path) -> list[dict[str, Any]]:
    main = _read(host_root / _CONTAINERD_CONFIG.relative_to("/"))
    if main is None:
        return []
    patterns = [str(_CONTAINERD_CONFIG.parent / str(entry)).lstrip("/") for entry in main.get("imports", ())]
    imported = (_read(path) for pattern in patterns if pattern for path in sorted(host_root.glob(pattern)))
    return [main, *filter(None, imported)]


def _read(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        return tomllib.loads(path.read_text())
    return None
