"""A search for a class of the core finds one definition."""

import ast
from collections import Counter

from tests.support.paths import REPOSITORY


def test_no_public_class_name_is_defined_twice_in_the_core():
    modules = (ast.parse(path.read_text()) for path in (REPOSITORY / "core").rglob("*.py"))
    names = Counter(node.name for tree in modules for node in tree.body if isinstance(node, ast.ClassDef))
    assert names["ClaimPreparer"] == 1
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
