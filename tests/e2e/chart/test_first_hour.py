"""The commands of docs/guides/first-hour.md run on the real test node, and print what the page shows.

The page's first step needs Docker, kind and pipx. The test node replaces kind's cluster, the image that
Buildah builds replaces Docker's, and this environment's `gpudra` replaces the one that pipx installs.
"""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.support.chart.first_hour_page import matches
from tests.support.cluster import BUSYBOX_IMAGE, Node, wait_for
from tests.support.cluster.agent_image import AGENT_TAG
from tests.support.cluster.chart import Release, load_agent_image
from tests.support.cluster.sandbox import REPOSITORY

PAGE = REPOSITORY / "docs/guides/first-hour.md"
FIRST_TESTED_STEP = "\n## 2. "
# The names that the first step makes, and an image that the test node has no registry to pull from.
REPLACEMENTS = {
    "first-hour-control-plane": Node.name,
    "image.tag=dev": f"image.tag={AGENT_TAG}",
    "ubuntu:24.04": BUSYBOX_IMAGE,
}
COMMAND_AND_OUTPUT = re.compile(r"```sh\n([^`]*)```\n(?:\n```text\n([^`]*)```\n)?")


def page_commands():
    """Return each block of commands after the first step, with the output that the page shows for it."""
    text = PAGE.read_text().partition(FIRST_TESTED_STEP)[2]
    for written, replacement in REPLACEMENTS.items():
        assert written in text
        text = text.replace(written, replacement)
    assert "```" not in COMMAND_AND_OUTPUT.sub("", text), "a block would be neither run nor checked"
    return COMMAND_AND_OUTPUT.findall(text)


@pytest.fixture
def shell(node):
    """Runs a script as the page's reader does after the first step: with the image loaded and no release."""
    load_agent_image(node)
    Release(node).uninstall()
    path = os.pathsep.join([str(node.bin), str(Path(sys.executable).parent), os.defpath])
    yield lambda script, **options: node.run(["sh", "-ec", script], env={"PATH": path}, **options)
    print(Release(node).log())
    node.kubectl("delete", "statefulsets,pods,resourceclaimtemplates", "--all")


def await_output(shell, command, shown):
    def prints_it():
        result = shell(command, check=False)
        assert matches(shown, result.stdout), f"it printed:\n{result.stdout}{result.stderr}"
        print(result.stdout)
        return True

    wait_for(prints_it, f"`{command.strip()}` to print:\n{shown}", interval=0.5)


@pytest.mark.cluster
@pytest.mark.xdist_group("chart")
@pytest.mark.timeout(900)  # On a new machine the first test of the group also builds the image.
def test_the_pages_commands_print_what_it_shows(shell):
    for command, shown in page_commands():
        print(f"$ {command}")
        # The page shows output only for commands that change nothing, so those can be repeated.
        if shown:
            await_output(shell, command, shown)
        else:
            shell(command)
