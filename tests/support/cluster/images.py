"""The stock container images, put together from local files because no registry can be counted on."""

import hashlib
import json
import re
import shutil
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from .commands import run

BUSYBOX_IMAGE = "localhost/busybox:1"
GLIBC_IMAGE = "localhost/glibc:1"
GLIBC_LIBRARIES = ("libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1")

# Idles until told to stop, so the busybox image also serves as every pod's sandbox.
IDLE = ["sh", "-c", "trap 'exit 0' TERM INT; while :; do sleep 3600 & wait; done"]


def build_busybox_image(programs: Path, archive: Path) -> Path:
    return _build(BUSYBOX_IMAGE, programs, archive, lambda root: None)


def build_glibc_image(programs: Path, archive: Path) -> Path:
    """Busybox with this machine's dynamic loader, /bin/dlopen and no ld.so.cache."""
    return _build(GLIBC_IMAGE, programs, archive, _add_glibc)


def _build(name: str, programs: Path, archive: Path, add_more: Callable[[Path], None]) -> Path:
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        root, parts = Path(scratch, "root"), Path(scratch, "parts")
        _add_busybox(root, programs / "busybox")
        add_more(root)
        parts.mkdir()
        _pack(root, parts / "layer.tar")
        _describe(name, parts)
        _pack(parts, archive)
    return archive


def _add_busybox(root: Path, busybox: Path) -> None:
    for directory, mode in (("bin", 0o755), ("etc", 0o755), ("tmp", 0o1777)):
        (root / directory).mkdir(parents=True)
        (root / directory).chmod(mode)
    shutil.copy(busybox, root / "bin")
    for applet in set(run([busybox, "--list"]).stdout.split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")


def _add_glibc(root: Path) -> None:
    run(["cc", "-o", root / "bin/dlopen", Path(__file__).with_name("dlopen.c"), "-ldl"])
    linked = [Path(path) for path in re.findall(r"(/\S+) \(0x", run(["ldd", root / "bin/dlopen"]).stdout)]
    loader = next(path for path in linked if path.name.startswith("ld-"))
    source = next(path for path in linked if path.name == "libc.so.6").parent
    libraries = root / "usr/lib" / source.name
    libraries.mkdir(parents=True)
    (root / "usr/lib64").mkdir()
    for name in ("lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    for library in (loader, *(source / name for name in GLIBC_LIBRARIES)):
        shutil.copy(library, libraries)
    (root / loader.relative_to("/")).symlink_to(f"/usr/lib/{source.name}/{loader.name}")


def _describe(name: str, parts: Path) -> None:
    digest = hashlib.sha256((parts / "layer.tar").read_bytes()).hexdigest()
    config = {
        "os": "linux",
        "architecture": run(["dpkg", "--print-architecture"]).stdout.strip(),
        "config": {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Cmd": IDLE},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    manifest = [{"RepoTags": [name], "Config": "config.json", "Layers": ["layer.tar"]}]
    (parts / "config.json").write_text(json.dumps(config))
    (parts / "manifest.json").write_text(json.dumps(manifest))


def _pack(directory: Path, archive: Path) -> None:
    with tarfile.open(archive, "w") as tar:
        for entry in sorted(directory.iterdir()):
            tar.add(entry, entry.name)
