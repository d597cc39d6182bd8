"""`gpudra await-pause`: keeps the GPU Operator waiting until the agent has released the driver."""

import time
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

from typer import Option

from core.errors import BadInput, Code, Refusal, Unreachable
from core.model.node_status import Readiness
from core.text import printable
from gpudra.cli import options

if TYPE_CHECKING:
    from adapters.k8s.api import Api

_POLL_SECONDS = 0.5


def await_pause(
    node_name: Annotated[str, Option(envvar="NODE_NAME", help="Wait for the agent of this node.")],
    timeout: Annotated[int, Option(min=0, metavar="SECONDS", help="Give up after this long.")] = 90,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Wait until a node that the GPU Operator has paused has its driver closed. The chart runs this."""
    from adapters.k8s.client.credentials import load_credentials
    from adapters.k8s.client.live import LiveApi

    deadline, last_cause = time.monotonic() + timeout, None
    with closing(LiveApi(load_credentials(kubeconfig, context))) as api:
        while True:
            try:
                print(_require_closed_if_paused(api, node_name))
                return
            except (Refusal, Unreachable) as error:
                # `helm uninstall` takes the permission away while this pod ends.
                if error.problem.code is Code.API_FORBIDDEN or time.monotonic() >= deadline:
                    raise
                if error.problem.cause != last_cause:
                    last_cause = error.problem.cause
                    print(printable(f"Waiting: {last_cause}."), flush=True)
            time.sleep(_POLL_SECONDS)


def _require_closed_if_paused(api: "Api", name: str) -> str:
    """Return why there is nothing to wait for, or raise a Refusal while the driver is still open."""
    from adapters.k8s.api import NODE, NotFound, dig
    from adapters.k8s.codecs.node_annotations import read_report
    from core.node.discovery import pause_reason

    try:
        node = api.get(NODE, name)
    except NotFound as error:
        cause = f"The cluster has no node named {name}"
        raise BadInput(Code.NODE_NOT_FOUND, cause, "Give a name from `kubectl get nodes`") from error
    if not pause_reason(dig(node, "metadata", "labels") or {}):
        return "The GPU Operator has not paused this node."
    if not (report := read_report(node)):
        return "No agent reports from this node."
    if report.readiness is Readiness.IDLE:
        return "This node has no NVIDIA GPU."
    if any(problem.code is Code.DRIVER_PAUSED for problem in report.problems):
        return "The agent has closed the driver."
    raise Refusal(
        Code.DRIVER_CLOSING,
        "The node is paused, but its agent has not said that the driver is closed",
        "End the node's pods that use MPS, and check with `gpudra status` that the agent is running",
    )
