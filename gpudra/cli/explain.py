"""`gpudra explain`: says why a pod or a claim waits, node by node. It only reads."""

from contextlib import closing
from typing import Annotated

import typer

from core.errors import BadInput, Code
from gpudra.cli import options
from gpudra.cli.options import Exit

_KINDS = {
    **dict.fromkeys(("pod", "pods", "po"), "pod"),
    **dict.fromkeys(("claim", "claims", "resourceclaim", "resourceclaims"), "claim"),
}


def explain(
    subject: Annotated[str, typer.Argument(metavar="pod/NAME|claim/NAME", show_default=False)],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NS", help="Default: the context's.")
    ] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    output: options.Output = options.Format.TEXT,
) -> None:
    """Say why a pod or a claim is waiting, node by node, and what would help."""
    from adapters.cel.selectors import CelSelectors
    from adapters.k8s.client.credentials import load_credentials
    from adapters.k8s.client.kubectl import context_namespace
    from adapters.k8s.client.live import LiveApi
    from adapters.k8s.readers.explain import ApiClusterReader
    from core.diagnostics.explain import Explainer
    from core.scheduling.allocator.allocator import Allocator
    from core.scheduling.allocator.selector_cache import MemoizedSelectors
    from gpudra.runtime import in_bulk
    from gpudra.views.explain import explanation_lines, report_on
    from gpudra.views.terminal import print_json, print_lines, progress

    kind, name = _split_subject(subject)
    with closing(LiveApi(load_credentials(kubeconfig, context))) as api, in_bulk(), progress(api):
        explainer = Explainer(ApiClusterReader(api), Allocator(MemoizedSelectors(CelSelectors())))
        explain_one = explainer.pod if kind == "pod" else explainer.claim
        explanation = explain_one(name, namespace or context_namespace(kubeconfig, context))
    if output is options.Format.JSON:
        print_json(report_on(explanation))
    else:
        print_lines(explanation_lines(explanation))
    raise typer.Exit(Exit.FAILURE if explanation.status.waits else Exit.SUCCESS)


def _split_subject(subject: str) -> tuple[str, str]:
    """Return the kind and the name in `pod/NAME`, `claim/NAME`, or the output of `kubectl get -o name`."""
    written, _, name = subject.partition("/")
    kind = _KINDS.get(written.lower().removesuffix(".resource.k8s.io"))
    if not kind or not name or "/" in name:
        remedy = "Write pod/NAME or claim/NAME, and give the namespace with -n"
        raise BadInput(Code.BAD_FLAG, f"{subject!r} names no pod or claim", remedy)
    return kind, name
