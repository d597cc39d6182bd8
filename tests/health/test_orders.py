"""`gpudra cordon` and `uncordon`, against an API server in memory."""

import pytest

from adapters.k8s.api import NODE
from adapters.k8s.orders import read_orders
from adapters.k8s.reports import report_annotations
from core.problems import BadInput
from core.report import CardReport, NodeReport, Readiness
from gpudra.cli.cordon import cordon, uncordon
from tests.rig import NODE_NAME, Rig


def test_a_cordon_on_a_card_that_the_node_does_not_have_can_be_undone(monkeypatch):
    api = Rig().api
    api.close = lambda: None
    monkeypatch.setattr("adapters.k8s.credentials.load_credentials", lambda *_: None)
    monkeypatch.setattr("adapters.k8s.live.LiveApi", lambda _: api)
    cordon(NODE_NAME, "gpu-7")  # No agent reports yet, so any name is taken.
    report = NodeReport("1", Readiness.READY, cards=(CardReport("gpu-0", 0, "GPU-a"),))
    api.patch(NODE, NODE_NAME, "", {"metadata": {"annotations": report_annotations(report)}})

    uncordon(NODE_NAME, "gpu-7")

    assert read_orders(api.get(NODE, NODE_NAME)["metadata"]["annotations"]) == {}
    with pytest.raises(BadInput, match="has no card gpu-7"):
        uncordon(NODE_NAME, "gpu-7")
