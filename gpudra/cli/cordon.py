"""`gpudra cordon`, `uncordon` and `clear`: override one GPU's health through annotations on its Node."""

import re
import secrets
from collections.abc import Callable
from contextlib import closing
from typing import Annotated

from typer import Argument, Option

from core.errors import BadInput, Code, Refusal
from core.model.node_status import NodeReport
from core.text import printable
from gpudra.cli import options

_Node = Annotated[str, Argument(metavar="NODE")]
_Gpu = Annotated[str, Argument(metavar="GPU", help="The GPU's name, index or UUID, as `status` shows them.")]


def cordon(
    node: _Node,
    gpu: _Gpu,
    reason: Annotated[str, Option(help="The reason to show in the GPU's status.")] = "",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Offer a GPU to no new pod, and leave it free to be reset. Its pods go on running."""
    from adapters.k8s.codecs.node_annotations import cordon_key

    _annotate(node, gpu, cordon_key, reason, "is cordoned", kubeconfig, context)


def uncordon(
    node: _Node, gpu: _Gpu, kubeconfig: options.Kubeconfig = None, context: options.Context = None
) -> None:
    """Undo `cordon`. A GPU that is unhealthy stays withdrawn."""
    from adapters.k8s.codecs.node_annotations import cordon_key

    _annotate(node, gpu, cordon_key, None, "is uncordoned", kubeconfig, context)


def clear(
    node: _Node, gpu: _Gpu, kubeconfig: options.Kubeconfig = None, context: options.Context = None
) -> None:
    """Forget a GPU's Xids and past failures. If it still shows a fault, it is marked unhealthy again."""
    from adapters.k8s.codecs.node_annotations import clear_key

    _annotate(node, gpu, clear_key, secrets.token_hex(4), "is cleared", kubeconfig, context)


def _annotate(
    node: str,
    gpu: str,
    key_of: Callable[[str], str],
    value: str | None,
    outcome: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Set a GPU's annotation on its Node, or remove it if `value` is None, and print the `outcome`."""
    from adapters.k8s.api import NODE, NotFound, dig
    from adapters.k8s.client.credentials import load_credentials
    from adapters.k8s.client.live import LiveApi
    from adapters.k8s.codecs.node_annotations import read_report, uncordon_key

    with closing(LiveApi(load_credentials(kubeconfig, context))) as api:
        try:
            body = api.get(NODE, node)
        except NotFound as error:
            cause = f"The cluster has no node named {node}"
            raise BadInput(Code.NODE_NOT_FOUND, cause, "`gpudra status` lists the nodes") from error
        # An annotation can be removed even if its GPU is gone, or never existed.
        annotations = dig(body, "metadata", "annotations") or {}
        is_removal = value is None and key_of(gpu) in annotations
        report = read_report(body)
        device = gpu if is_removal else _device_named(gpu, node, report)
        changes = {key_of(device): value}
        if value is None and _may_have_restored_cordon(report, is_annotated=key_of(device) in annotations):
            changes[uncordon_key(device)] = secrets.token_hex(4)
        api.patch(NODE, node, "", {"metadata": {"annotations": changes}})
    print(printable(f"{device} of {node} {outcome}."))


def _may_have_restored_cordon(report: NodeReport | None, is_annotated: bool) -> bool:
    """Return whether removing the annotation may not be enough to uncordon the GPU.

    An agent keeps a cordon that its Node has lost, until it sees the annotation again or an uncordon one.
    """
    if not (report and report.gpus):
        return True
    return not is_annotated or any(problem.code is Code.CORDON_RESTORED for problem in report.problems)


def _device_named(gpu: str, node: str, report: NodeReport | None) -> str:
    """Return the name of the GPU that has this name, index or UUID.

    A name is accepted without an agent's report, so that a GPU can be cordoned while its node is down.
    """
    if not (report and report.gpus):
        if re.fullmatch("gpu-[0-9]{1,9}", gpu):
            return gpu
        cause = f"No agent on {node} reports any GPU, so it is not known which is {gpu}"
        raise Refusal(Code.AGENT_SILENT, cause, "Give the GPU's name, such as gpu-0, or run `gpudra doctor`")
    for reported in report.gpus:
        if gpu.lower() in (reported.name, str(reported.index), (reported.uuid or reported.name).lower()):
            return reported.name
    names = ", ".join(reported.name for reported in report.gpus)
    raise BadInput(Code.DEVICE_UNKNOWN, f"{node} has no GPU {gpu}", f"Name one of {names}")
