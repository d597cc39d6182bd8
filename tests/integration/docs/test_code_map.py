"""What the docs say about the layout of the code is true."""

import re

from tests.support.paths import REPOSITORY

ARCHITECTURE = (REPOSITORY / "docs/development/architecture.md").read_text()


def children(package):
    return [path for path in (REPOSITORY / package).iterdir() if not path.name.startswith("_")]


def test_the_picture_has_a_box_for_each_directory_and_no_other():
    packages = (path for top in ("core", "adapters", "gpudra") for path in children(top) if path.is_dir())
    boxes = re.findall(r"(\w+/(\w+))\[\2\]", ARCHITECTURE)
    assert {box for box, _ in boxes} == {str(path.relative_to(REPOSITORY)) for path in packages}


def test_the_table_of_the_node_agent_has_each_of_its_parts():
    table = ARCHITECTURE.partition("| In `core/node/` |")[2].partition("\n\n")[0]
    first_cells = " ".join(re.findall(r"(?m)^\| ([^|]+)", table))
    assert set(re.findall(r"`(\w+)`", first_cells)) == {path.stem for path in children("core/node")}


def test_every_path_of_the_code_that_a_page_names_exists():
    named = {
        path
        for page in (REPOSITORY / "docs").rglob("*.md")
        for path in re.findall(r"`((?:core|adapters|gpudra|tests|benchmarks)/[\w./]+)`", page.read_text())
    }
    assert "core/node/dra/prepare.py" in named
    assert {path for path in named if not (REPOSITORY / path).exists()} == set()
