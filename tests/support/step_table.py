"""`make docs` rewrites the table that ends docs/guides/scenarios.md from the steps and their docstrings."""

from gpudra.scenarios.catalog import markdown
from tests.support.paths import REPOSITORY

PAGE = REPOSITORY / "docs/guides/scenarios.md"


def current_page():
    table = markdown()
    heading = table.splitlines()[0]
    return PAGE.read_text().partition(heading)[0] + table


if __name__ == "__main__":
    PAGE.write_text(current_page())
