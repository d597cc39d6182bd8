"""`gpudra controller`: allocates immediate claims."""

import signal
import threading
from typing import Annotated

from typer import Option

from gpudra.cli import options
from gpudra.runtime import LogFormat, LogLevel, start_logging


def controller(
    kubeconfig: options.Kubeconfig = None,
    node_selector: Annotated[
        str,
        Option(envvar="NODE_SELECTOR", metavar="SELECTOR", help="Allocate only on nodes with these labels."),
    ] = "",
    lease_namespace: Annotated[
        str, Option(envvar="LEASE_NAMESPACE", help="Must be the same for all controllers of a cluster.")
    ] = "default",
    lease_seconds: Annotated[
        int, Option(envvar="LEASE_SECONDS", min=2, max=600, help="Replace a silent leader after this long.")
    ] = 15,
    release_claims: Annotated[
        bool, Option("--release-claims", help="Make every held claim an ordinary one, and exit.")
    ] = False,
    http_endpoint: options.HttpEndpoint = None,
    metrics_path: options.MetricsPath = "/metrics",
    log_format: options.LogFormatChoice = LogFormat.TEXT,
    log_level: options.LogLevelChoice = LogLevel.INFO,
) -> None:
    """Give GPUs to claims annotated gpudra.dev/allocation-mode: Immediate, before any pod exists."""
    from gpudra.controller import main
    from gpudra.controller.main import ControllerProgram, ControllerSettings

    start_logging(log_format, log_level)
    settings = ControllerSettings(
        kubeconfig=kubeconfig,
        node_selector=node_selector.strip(),
        lease_namespace=lease_namespace,
        lease_seconds=lease_seconds,
        http_endpoint=http_endpoint,
        metrics_path="/" + metrics_path.lstrip("/"),
    )
    if release_claims:
        main.release_claims(settings)
        return
    stopped = threading.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: stopped.set())
    program = ControllerProgram(settings)
    program.start()
    stopped.wait()
    program.stop()
