"""The rights that the chart gives an agent, and what confines them."""

import json

import pytest
import yaml

from core.node.allocatable import labels
from tests.support.cluster.chart import CHART
from tests.support.cluster.commands import run


@pytest.mark.parametrize(
    ("kubernetes", "policy", "granted"),
    [
        ("1.34.3", True, True),
        ("1.35.6", False, False),
        ("1.29.4", True, False),
        ("1.36.0-gke.1", False, True),
    ],
)
def test_the_right_to_write_the_status_of_claims(helm, kubernetes, policy, granted):
    argv = [helm, "template", "gpudra", CHART, f"--kube-version={kubernetes}", "--values=-"]
    values = json.dumps({"admissionPolicy": {"create": policy}})
    bodies = yaml.safe_load_all(run([*argv, "--show-only=templates/rbac.yaml"], stdin=values).stdout)
    (rules,) = (body["rules"] for body in bodies if body["kind"] == "ClusterRole")
    writes = [
        (rule["resources"], rule.get("resourceNames"), rule["verbs"])
        for rule in rules
        if rule["resources"][0].startswith("resourceclaims/")
    ]
    expected = [
        (["resourceclaims/status"], None, ["patch"]),
        (["resourceclaims/driver"], ["gpu.nvidia.com"], ["associated-node:patch"]),
    ]
    assert writes == (expected if granted else [])


def test_the_policy_names_exactly_the_labels_that_the_agent_writes(render):
    variables = render().one("ValidatingAdmissionPolicy")["spec"]["variables"]
    expressions = {variable["name"]: variable["expression"] for variable in variables}
    assert sorted(json.loads(expressions["labelKeys"])) == sorted(labels.LABEL_KEYS)
    assert json.loads(expressions["profileLabelKey"]) == f"^{labels._PROFILE_KEY.pattern}$"
