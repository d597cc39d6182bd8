import json
from pathlib import Path

import pytest


@pytest.fixture
def plan(gpudra):
    """Plans manifests, which it saves as manifests.json."""

    def run(documents, *flags, output="json"):
        Path("manifests.json").write_text(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": documents})
        )
        return gpudra("plan", *" ".join(flags).split(), "-o", output, "manifests.json")

    return run
