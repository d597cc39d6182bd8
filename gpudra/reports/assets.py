"""Joins the static files of the reports and of the dashboard into one script and one style sheet.

A page on file:// cannot import modules, and allowing `data:` URLs would weaken its Content-Security-Policy.
So each module becomes a function. That needs named imports, exported declarations and no cycle.
"""

import re
from graphlib import TopologicalSorter
from importlib.resources import files

_ENTRY = "report.js"
_STYLES = "page.css", "map.css", "lists.css", "report.css"
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w.]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:const|class|(?:async )?function\*?) (\w+))", re.MULTILINE)


def style_sheet() -> str:
    return "\n".join(map(_read, _STYLES))


def script() -> str:
    imports: dict[str, list[str]] = {}
    waiting = [_ENTRY]
    while waiting:
        if (name := waiting.pop()) not in imports:
            imports[name] = [module for _, module in _IMPORT.findall(_read(name))]
            waiting += imports[name]
    return "\n".join(["const modules = {};", *map(_as_function, TopologicalSorter(imports).static_order())])


def _as_function(name: str) -> str:
    source = _read(name)
    body = _IMPORT.sub(r'const \1 = modules["\2"];', _EXPORT.sub("", source))
    return (
        f'modules["{name}"] = (() => {{\n{body}\nreturn {{ {", ".join(_EXPORT.findall(source))} }};\n}})();'
    )


def _read(name: str) -> str:
    """Read the reports' file of this name, which replaces any that the dashboard has."""
    own, shared = (files(package) / "static" / name for package in ("gpudra.reports", "gpudra.dashboard"))
    return (own if own.is_file() else shared).read_text(encoding="utf-8")
