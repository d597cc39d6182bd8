"""The operator's pages keep up with the code."""

import re

from core.problems import Code
from tests.harness.sandbox import REPOSITORY


def test_every_code_has_one_row_in_the_troubleshooting_page():
    page = (REPOSITORY / "docs/troubleshooting.md").read_text()
    first_cells = re.findall(r"(?m)^\| (`[^|]+)\|", page)
    assert sorted(re.findall(r"\w+", " ".join(first_cells))) == sorted(Code)
