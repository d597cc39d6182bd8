"""`gpudra test` refuses a live cluster that it cannot reach."""

import json
import socket
from pathlib import Path

from tests.support.paths import EXAMPLE_SCENARIOS


def test_a_cluster_that_does_not_answer(gpudra):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        cluster = {"name": "c", "cluster": {"server": f"http://127.0.0.1:{ours.getsockname()[1]}"}}
        contexts = [{"name": "c", "context": {"cluster": "c"}}]
        Path("config").write_text(
            json.dumps({"clusters": [cluster], "contexts": contexts, "current-context": "c"})
        )
        assert "cannot be reached" in gpudra("test", EXAMPLE_SCENARIOS, "--kubeconfig=config").refusal(3)
    assert "does not exist" in gpudra("test", EXAMPLE_SCENARIOS, "--kubeconfig=absent").refusal(2)
