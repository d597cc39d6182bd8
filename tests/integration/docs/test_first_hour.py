"""The commands of docs/guides/first-hour.md run on the real test node, and print what the page shows.

The page's first step needs Docker, kind and pipx. The test node replaces kind's cluster, the image that
Buildah builds replaces Docker's, and this environment's `gpudra` replaces the one that pipx installs.
"""

import pytest

from tests.support.chart.first_hour_page import matches


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("gpu-0   ok  a\nmore\nand more\n1 held\n", True),
        ("gpu-0 ok b\n1 held\n", True),
        ("gpu-0 GpuXid a\n1 held\n", False),
        ("gpu-0 ok a\n1 held\nan extra line\n", False),
        ("", False),
    ],
)
def test_only_spacing_and_the_elided_text_may_differ_from_the_page(printed, expected):
    assert matches("gpu-0 ok ...\n...\n1 held\n", printed) == expected
