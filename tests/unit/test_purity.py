import ast
import sys
from pathlib import Path

import core


def test_the_core_imports_only_the_standard_library():
    """import-linter forbids the libraries that it is told of. This also catches a new one."""
    imported = set()
    for file in Path(core.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"core"}
