"""The agent keeps each module that it imports for life, so it must not import those of other commands."""

import subprocess
import sys
from urllib.parse import urlsplit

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
WITH_SERVICE_ACCOUNT = """
from pathlib import Path

from adapters.k8s.client import credentials
from gpudra.__main__ import main

credentials.SERVICE_ACCOUNT_DIRECTORY = Path({directory!r})
main()
"""


def imported(log):
    """Return the modules in the output of `python -X importtime`."""
    return {line.rpartition("|")[2].strip() for line in log.splitlines() if line.startswith("import time:")}


def test_a_ready_agent_has_imported_nothing_that_it_does_not_use(machine):
    """It has in-cluster credentials, as in the DaemonSet."""
    certified(machine.directory, "ca")
    (machine.directory / "token").write_text("t")
    del machine.env["KUBECONFIG"]
    server = urlsplit(machine.address)
    agent = machine.start(
        program=("-c", WITH_SERVICE_ACCOUNT.format(directory=str(machine.directory))),
        KUBERNETES_SERVICE_HOST=server.hostname,
        KUBERNETES_SERVICE_PORT=str(server.port),
        PYTHONPROFILEIMPORTTIME="1",
    )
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
