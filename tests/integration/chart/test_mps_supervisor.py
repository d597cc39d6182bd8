"""The pod of the MPS daemons, as the chart renders it."""

from pathlib import Path

import pytest

from gpudra import backends
from tests.support.cluster import CommandFailed


def pod_of(rendered):
    (daemon_set,) = rendered.supervisors
    return daemon_set["spec"]["template"]["spec"]


def test_it_is_placed_as_the_agent_is_but_outlives_upgrades_and_has_no_token(render):
    rendered = render({"nodeSelector": {"pool": "gpu"}, "imagePullSecrets": [{"name": "mirror"}]})
    pod, spec = pod_of(rendered), rendered.supervisors[0]["spec"]
    for key in "nodeSelector", "tolerations", "affinity", "priorityClassName", "imagePullSecrets":
        assert pod[key] == rendered.pod[key]
    assert (pod["hostPID"], pod["automountServiceAccountToken"]) == (True, False)
    assert spec["updateStrategy"] == {"type": "OnDelete"}
    labels = spec["template"]["metadata"]["labels"].items()
    assert spec["selector"]["matchLabels"].items() <= labels
    assert not rendered.one("DaemonSet")["spec"]["selector"]["matchLabels"].items() <= labels
    assert rendered.env["GPUDRA_MPS_SUPERVISOR"] == "pod"
    mounts = {mount["name"]: mount for mount in pod["containers"][0]["volumeMounts"]}
    assert mounts["host"] == rendered.mounts["host"]
    assert "Bidirectional" not in str(mounts)


def test_on_simulated_gpus_it_has_no_privilege_and_only_its_own_directories(render):
    pod = pod_of(render({"fakeGpus": "t4", "kubeletRoot": "/data/my kubelet/"}))
    (container,) = pod["containers"]
    assert container["securityContext"]["privileged"] is False
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": ["DAC_OVERRIDE"]}
    env = {entry["name"]: entry["value"] for entry in container["env"]}
    control_dir = backends.control_dir(Path(env["KUBELET_PLUGINS_DIRECTORY_PATH"]))
    directories = ["/data/my kubelet/plugins/gpu.nvidia.com", str(control_dir.shm)]
    assert [volume["hostPath"]["path"] for volume in pod["volumes"]] == directories
    assert [mount["mountPath"] for mount in container["volumeMounts"]] == directories


def test_it_can_be_switched_off_and_the_agent_is_told(render):
    rendered = render({"mpsSupervisor": {"enabled": False}})
    assert rendered.supervisors == []
    assert rendered.env["GPUDRA_MPS_SUPERVISOR"] == "off"
    with pytest.raises(CommandFailed, match="updateStrategy"):
        render({"mpsSupervisor": {"updateStrategy": "Never"}})
