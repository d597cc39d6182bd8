"""What the agent reads on the host: NVIDIA's checkpoint, and the container runtime's config."""

import json

import pytest

from adapters.disk.host import cdi_problem
from adapters.disk.other_plugins import foreign_claims

CRI = '[plugins."io.containerd.grpc.v1.cri"]\n'
MAIN = "etc/containerd/config.toml"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("checkpoint", "blocks"),
    [
        ({"v1": {"preparedClaims": {"uid": {}}}}, True),
        ({"v2": {"preparedClaims": {"uid": {}}, "nodeBootID": "now"}}, True),
        ({"v2": {"preparedClaims": {"uid": {}}, "nodeBootID": "earlier"}}, False),
        ({"checksum": 1, "v1": {"preparedClaims": {"uid": {}}}, "v2": {}}, False),
        ({"v2": []}, True),
        ([1], True),
    ],
)
def test_only_a_checkpoint_that_may_hold_claims_of_this_boot_blocks(tmp_path, checkpoint, blocks):
    write(tmp_path, {"checkpoint.json": json.dumps(checkpoint)})
    assert bool(foreign_claims(tmp_path, "now")) is blocks


@pytest.mark.parametrize(
    ("files", "disabled"),
    [
        ({MAIN: CRI}, False),
        ({MAIN: CRI + "enable_cdi = false"}, True),
        ({MAIN: CRI + "enable_cdi = true"}, False),
        (
            {MAIN: 'imports = ["conf.d/*.toml"]', "etc/containerd/conf.d/9.toml": CRI + "enable_cdi = false"},
            True,
        ),
        ({MAIN: "not toml"}, False),
        ({}, False),
    ],
)
def test_cdi_is_called_disabled_only_when_the_config_shows_it(tmp_path, files, disabled):
    write(tmp_path, files)
    assert bool(cdi_problem(tmp_path)) is disabled
