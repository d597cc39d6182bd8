"""The rights that the chart gives an agent, and what confines them."""

import json

import pytest
import yaml

from adapters.k8s.memory import recorded
from core.node.allocatable import labels
from tests.support.cluster.chart import CHART
from tests.support.cluster.commands import run
from tests.support.diagnostics.tenants import VIEWER

READS = {"get", "list", "watch"}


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


def viewer_objects(rendered):
    return {(body["kind"], body["metadata"]["name"]): body for body in rendered.viewers}


def test_the_roles_for_people_only_read_and_are_bound_to_nobody(render):
    roles = viewer_objects(render())
    viewer, fleet, proxy = roles.values()

    assert list(roles) == [
        ("ClusterRole", "gpudra-viewer"),
        ("ClusterRole", "gpudra-fleet-viewer"),
        ("Role", "gpudra-fleet-viewer"),
    ]
    assert {verb for it in (viewer, fleet) for rule in it["rules"] for verb in rule["verbs"]} == READS
    assert {resource for rule in viewer["rules"] for resource in rule["resources"]} == VIEWER
    assert not any("/" in resource for rule in fleet["rules"] for resource in rule.get("resources", ()))
    assert proxy["metadata"]["namespace"] == "gpus"
    assert proxy["rules"] == [{"apiGroups": [""], "resources": ["pods/proxy"], "verbs": ["get"]}]
    assert viewer_objects(render({"roles": None})) == roles


def test_the_fleet_viewer_may_list_all_that_a_simulation_copies(render):
    rules = viewer_objects(render())["ClusterRole", "gpudra-fleet-viewer"]["rules"]
    listing = (rule for rule in rules if "list" in rule["verbs"])
    allowed = {(group, name) for it in listing for group in it["apiGroups"] for name in it["resources"]}

    assert {(kind.group, kind.plural) for kind in recorded.KINDS.values()} <= allowed


def test_each_role_can_be_bound_or_left_out(render):
    subjects = [{"kind": "Group", "name": "sre"}]
    values = {"roles": {"viewer": {"create": False}, "fleetViewer": {"subjects": subjects}}}

    objects = viewer_objects(render(values))

    assert {name for _, name in objects} == {"gpudra-fleet-viewer"}
    for kind in "ClusterRole", "Role":
        binding = objects[f"{kind}Binding", "gpudra-fleet-viewer"]
        assert (binding["subjects"], binding["roleRef"]["kind"]) == (subjects, kind)


@pytest.mark.parametrize(
    "viewer",
    [
        {"subjects": [{"kind": "Team", "name": "a"}]},
        {"subjects": [{"kind": "ServiceAccount", "name": "a"}]},
        {"subjects": [{"kind": "User", "name": "a"}], "create": False},
    ],
)
def test_subjects_that_could_not_be_bound_are_refused(helm, viewer):
    argv = [helm, "template", "gpudra", CHART, "--kube-version=1.34.3", "--values=-"]
    result = run(argv, stdin=json.dumps({"roles": {"viewer": viewer}}), check=False)
    assert (result.returncode, "subjects" in result.stderr) == (1, True)
