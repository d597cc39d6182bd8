"""`gpudra doctor`, run against a test node."""

import json
import sys

from .commands import run
from .node import Node
from .waiting import wait_for


def await_failures(node: Node, *codes: str) -> None:
    """Until it fails with exactly these codes, or with none given, until it passes."""

    def agrees() -> bool:
        argv = [sys.executable, "-m", "gpudra", "doctor", "--output=json", f"--kubeconfig={node.kubeconfig}"]
        result = run(argv, check=False)
        findings = [finding for check in json.loads(result.stdout)["checks"] for finding in check["findings"]]
        failed = {finding["code"] for finding in findings if finding["outcome"] == "fail"}
        assert (result.returncode, failed) == (bool(codes), set(codes)), findings
        return True

    wait_for(agrees, f"the doctor to find {', '.join(codes) or 'nothing'}")
