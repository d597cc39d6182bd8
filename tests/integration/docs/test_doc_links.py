"""Every relative link in the docs leads to an existing file and heading, and the index lists every page."""

import re
from collections import Counter

import pytest

from tests.support.paths import REPOSITORY

DOCS = REPOSITORY / "docs"
INDEX = DOCS / "README.md"
FILES = [
    REPOSITORY / "README.md",
    *sorted(path for top in ("docs", "examples", "deploy") for path in (REPOSITORY / top).rglob("*")),
]
PAGES = [path for path in FILES if path.suffix == ".md"]


def prose(page):
    """Return the page without its fenced blocks, where neither a link nor a heading counts."""
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def anchors(page):
    """Return the anchors that GitHub gives the page's headings. It numbers a heading that repeats."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    texts = (re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", heading) for heading in headings)
    counts = Counter(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def relative_links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


def resolves(link, source, directory):
    path, _, anchor = link.partition("#")
    target = directory / path if path else source
    return target.exists() and (not anchor or (target.suffix == ".md" and anchor in anchors(target)))


def broken_links(page):
    return [link for link in relative_links(page) if not resolves(link, page, page.parent)]


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("## `gpudra status [NODE]`\n## JSON\n## JSON\n```sh\n# Comment\n```\n")
    good = ["#top", "other.md#gpudra-status-node", "other.md#json-1", "https://example.com/page.md"]
    bad = ["#json", "absent.md", "other.md#json-2", "other.md#comment"]
    page = tmp_path / "page.md"
    page.write_text("# Top\n" + " ".join(f"[`text`]({link})" for link in good + bad))
    assert broken_links(page) == bad


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_every_relative_link_resolves(page):
    assert broken_links(page) == []


def test_the_pages_that_the_examples_and_the_chart_name_exist():
    named = [
        (link, path)
        for path in FILES
        if path.is_file() and path not in PAGES
        for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text(errors="replace"))
    ]
    assert named
    assert [(link, path) for link, path in named if not resolves(link, path, REPOSITORY)] == []


def test_the_index_lists_every_page():
    listed = {DOCS / link.partition("#")[0] for link in relative_links(INDEX)}
    assert set(DOCS.rglob("*.md")) - listed - {INDEX} == set()
