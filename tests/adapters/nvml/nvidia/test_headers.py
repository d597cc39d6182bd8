"""The pretend module reads the open module's headers as a C compiler does."""

import ctypes
import re

import pytest

from tests.support.cluster.commands import run
from tests.support.nvidia.module.classes import classes
from tests.support.nvidia.module.headers import compiler_input, nv
from tests.support.nvidia.module.resources import known_controls
from tests.support.nvidia.packages import require_nvidia_programs
from tests.support.paths import REPOSITORY

pytestmark = pytest.mark.nvidia


def test_every_constant_and_layout_in_use_is_what_the_compiler_makes_of_it():
    require_nvidia_programs()
    source = "".join(path.read_text() for path in (REPOSITORY / "tests/support/nvidia/module").rglob("*.py"))
    named = {name: getattr(nv, name) for name in re.findall(r"\bnv\.((?:NV|Nv|nv|AMPERE)\w+)", source)}
    layouts = {
        *(value for value in named.values() if isinstance(value, type)),
        *(layout for _, layout in classes().values()),
        *(known.structure for known in known_controls().values() if isinstance(known.layout, str)),
    }
    claims = [f"{name} == {value}" for name, value in named.items() if isinstance(value, int)]
    for layout in layouts:
        claims.append(f"sizeof({layout.__name__}) == {ctypes.sizeof(layout)}")
        claims += (f"offsetof({layout.__name__}, {path}) == {offset}" for path, offset in members(layout))
    flags, includes = compiler_input()
    program = includes + "#include <stddef.h>\n" + "".join(f'_Static_assert({it}, "");\n' for it in claims)

    assert len(claims) > 500
    assert run(["cc", "-fsyntax-only", "-xc", *flags, "-"], stdin=program, check=False).stderr == ""


def members(layout, prefix="", start=0):
    """Yield the path and offset of every field. Of an array, only the last element is entered."""
    for name, kind in layout._fields_:
        path, offset = prefix + name, start + getattr(layout, name).offset
        while issubclass(kind, ctypes.Array):
            last, kind = kind._length_ - 1, kind._type_
            path, offset = f"{path}[{last}]", offset + last * ctypes.sizeof(kind)
        yield path, offset
        if hasattr(kind, "_fields_"):
            yield from members(kind, f"{path}.", offset)
