"""The agent keeps each module that it imports for life, so it must not import those of other commands."""

import base64
import json
import subprocess
import sys
from pathlib import Path

from tests.support.k8s.certificates import certified

NOT_FOR_THE_AGENT = (
    "adapters.cel",
    "adapters.files.config.schema",
    "adapters.k8s.memory",
    "adapters.k8s.codecs.parameters",
    "cel_expr_python",
    "core.scheduling.allocator.search",
    "gpudra.simulation.cluster",
    "gpudra.scenarios",
    "greenlet",
    "kubernetes",
    "pynvml",
    "pytest",
    "requests",
    "rich",
)
NOT_ON_REAL_GPUS = "adapters.fake_gpu", "pydantic.main"


def imported(log):
    """Return the modules in the output of `python -X importtime`."""
    return {line.rpartition("|")[2].strip() for line in log.splitlines() if line.startswith("import time:")}


def test_a_ready_agent_has_imported_nothing_that_it_does_not_use(machine):
    authority = base64.b64encode(Path(certified(machine.directory, "ca")[0]).read_bytes())
    kubeconfig = json.loads((file := machine.directory / "kubeconfig").read_text())
    kubeconfig["clusters"][0]["cluster"] = {
        "server": machine.address.replace("http:", "https:"),
        "certificate-authority-data": authority.decode(),
    }
    file.write_text(json.dumps(kubeconfig))
    agent = machine.start(PYTHONPROFILEIMPORTTIME="1")
    agent.await_readyz("ok")
    modules = imported(agent.log())
    assert {"gpudra.node_agent.services", "adapters.fake_gpu.backend", "urllib3"} <= modules
    assert not modules.intersection(NOT_FOR_THE_AGENT)


def test_the_modules_for_real_gpus_import_neither_those_nor_the_simulation():
    wanted = (
        "gpudra.cli",
        "gpudra.node_agent.main",
        "adapters.nvml.backend",
        "adapters.nvml.mps_program",
        "adapters.mps.daemons",
    )
    argv = [sys.executable, "-X", "importtime", "-c", f"import {', '.join(wanted)}"]
    modules = imported(subprocess.run(argv, capture_output=True, text=True, check=True).stderr)
    assert modules.issuperset(wanted)
    assert not modules.intersection(NOT_FOR_THE_AGENT + NOT_ON_REAL_GPUS)
