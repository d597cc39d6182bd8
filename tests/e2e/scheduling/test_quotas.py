"""The real API server refuses the same pods and claims as `simulate`, whose tests have the same cases."""

import re
import uuid
from contextlib import ExitStack, closing

import pytest

from adapters.k8s.api import CLAIM, LIMIT_RANGE, NAMESPACE, POD, QUOTA, dig
from adapters.k8s.client.credentials import load_credentials
from adapters.k8s.client.live import LiveApi
from adapters.k8s.memory.api_server import merge
from core.errors import GpudraError
from tests.support.cluster import wait_for
from tests.support.scheduling.quota_cases import CASES, to_be_refused

pytestmark = pytest.mark.cluster

KINDS = {kind.name: kind for kind in (CLAIM, LIMIT_RANGE, POD, QUOTA)}
REFUSAL = re.compile("quota: team|(usage|ratio) per (Container|Pod)|less than or equal to cpu limit")


def create(api, namespace, body):
    # No scheduler has this name, so the pods stay off the node and only admission sees them.
    unscheduled = {"spec": {"schedulerName": "none"}} if body["kind"] == POD.name else {}
    api.create(KINDS[body["kind"]], merge(body, {"metadata": {"namespace": namespace}, **unscheduled}))


def is_ready(api, namespace):
    account = api.call("GET", f"/api/v1/namespaces/{namespace}/serviceaccounts/default")
    return account and dig(api.get(QUOTA, "team", namespace), "status", "hard")


def refused(api, namespace, items):
    wait_for(lambda: is_ready(api, namespace), "the quota to count", interval=0.05)
    for body in items:
        try:
            create(api, namespace, body)
        except GpudraError as error:
            if not REFUSAL.search(str(error)):
                raise
            yield body["metadata"]["name"]


def test_the_api_server_refuses_what_simulate_does(node):
    namespaces = {name: f"quota-{uuid.uuid4().hex[:8]}" for name in CASES}
    with closing(LiveApi(load_credentials(str(node.kubeconfig)))) as api, ExitStack() as cleanup:
        for name, namespace in namespaces.items():
            api.create(NAMESPACE, {"metadata": {"name": namespace}})
            cleanup.callback(api.delete, NAMESPACE, namespace)
            for path in "api/v1/namespaces/{}/pods", "apis/resource.k8s.io/v1/namespaces/{}/resourceclaims":
                cleanup.callback(api.call, "DELETE", f"/{path.format(namespace)}")
            create(api, namespace, CASES[name][0])

        verdicts = {name: list(refused(api, namespaces[name], items[1:])) for name, items in CASES.items()}

    assert verdicts == {name: to_be_refused(items) for name, items in CASES.items()}
