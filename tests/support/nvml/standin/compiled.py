"""The stand-in's ELF files, each compiled once per run."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

_HERE = Path(__file__).parent
_SHARED = ("-shared", "-fPIC")


def nvml(*, old: bool = False) -> bytes:
    flags = (*_SHARED, "-Wl,-soname,libnvidia-ml.so.1", *(["-DOLD"] if old else []))
    return _compile((_HERE / "libnvidia-ml.c").read_text(), *flags)


def nvidia_smi() -> bytes:
    return _compile((_HERE / "nvidia-smi.c").read_text())


def library(soname: str | None) -> bytes:
    named = [f"-Wl,-soname,{soname}"] if soname else []
    return _compile("int cuInit(unsigned flags) { return 0; }", *_SHARED, "-nostdlib", *named)


def static_program(source: str) -> bytes:
    return _compile(source, "-static")


@cache
def _compile(source: str, *flags: str) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "output")
        subprocess.run(["cc", "-xc", "-", "-o", output, *flags, "-ldl"], input=source.encode(), check=True)
        return output.read_bytes()
