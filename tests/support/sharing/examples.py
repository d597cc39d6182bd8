"""These are the examples that docs/guides/sharing.md runs, and which of their containers share a device."""

import re
import shlex

from tests.support.paths import REPOSITORY

COMMAND = re.search(
    r"(?m)^gpudra (simulate (?:.*\\\n)*.*)", (REPOSITORY / "docs/guides/sharing.md").read_text()
)[1]
ARGS = shlex.split(COMMAND.replace("\\\n", ""))
GPUS, CONFIG = (ARGS[ARGS.index(flag) + 1] for flag in ("--node", "--config"))
CONTAINERS = {
    "notebook-1": ["main"],
    "notebook-2": ["main"],
    "server-1": ["main"],
    "server-2": ["main"],
    "pipeline": ["decoder", "detector"],
    "search/model": ["main"],
    "speech/model": ["main"],
    "tuner": ["main"],
    "ensemble": ["small-1", "small-2", "medium", "large"],
}
# Containers with the same letter have the same device.
WHO_SHARES = "aabbccddefghi"


def pattern(views):
    assert all(len(uuids) == 1 for uuids in views), views
    distinct = list(dict.fromkeys(map(tuple, views)))
    return "".join(chr(ord("a") + distinct.index(tuple(uuids))) for uuids in views)
