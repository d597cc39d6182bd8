import json
import subprocess
import sys

import pytest
import yaml

from adapters.files.config.files import ConfigFiles
from core.errors import BadInput, Code
from core.model.config import Config

SHARED = "sharing:\n  timeSlicing:\n    resources:\n    - name: gpu\n      replicas: %d\n"


def mount(directory, revision, **configs):
    """As the kubelet does: the files in a hidden directory, behind one link that is swapped."""
    (directory / f"..{revision}").mkdir()
    for name, text in configs.items():
        (directory / f"..{revision}" / name).write_text(text)
        if not (directory / name).is_symlink():
            (directory / name).symlink_to(f"..data/{name}")
    (directory / "..new").symlink_to(f"..{revision}")
    (directory / "..new").replace(directory / "..data")


def failure(files, name):
    with pytest.raises(BadInput) as caught:
        files.load(name)
    return caught.value.problem


def test_a_mounted_config_map_is_followed_through_edits(tmp_path):
    files = ConfigFiles(tmp_path, {})
    mount(tmp_path, 1, shared=SHARED % 4, plain="")
    assert files.names() == ("plain", "shared")
    assert files.load("plain") == Config("plain")
    assert files.load(None) == Config()
    assert files.load("shared") is files.load("shared")

    mount(tmp_path, 2, shared=SHARED % 1)
    assert files.names() == ("shared",)
    assert failure(files, "plain").code is Code.CONFIG_NOT_FOUND
    assert failure(files, "shared") == failure(files, "shared")

    mount(tmp_path, 3, shared=SHARED % 8)
    assert files.load("shared").replications[0].replicas == 8


@pytest.mark.parametrize(
    "content",
    [
        (SHARED % 4).encode("utf-8-sig"),
        (SHARED % 4).replace("\n", "\r\n").encode(),
        json.dumps(yaml.safe_load(SHARED % 4), indent="\t").encode(),
    ],
    ids=["bom", "crlf", "json"],
)
def test_a_single_file_reads_alike_however_it_was_saved(tmp_path, content):
    file = tmp_path / "config.yaml"
    file.write_text(SHARED % 4)
    clean = ConfigFiles(file, {}).load(None)
    file.write_bytes(content)
    assert ConfigFiles(file, {}).names() is None
    assert ConfigFiles(file, {}).load(None) == clean
    assert clean.name == "config.yaml"


def test_a_file_may_appear_later(tmp_path):
    files = ConfigFiles(tmp_path / "config.yaml", {})
    assert "cannot be read" in failure(files, None).cause
    (tmp_path / "config.yaml").write_text(SHARED % 2)
    assert files.load(None).has_plugin_keys


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("version: v1\n---\nversion: v1", "line 3: a second document"),
        (
            "apiVersion: v1\nkind: ServiceAccount\n---\napiVersion: apps/v1\nkind: DaemonSet",
            "not a config file",
        ),
        ("flags: [", "not valid YAML"),
    ],
)
def test_any_unusable_file_is_a_bad_config(tmp_path, text, words):
    (tmp_path / "a").write_text(text)
    problem = failure(ConfigFiles(tmp_path, {}), "a")
    assert problem.code is Code.BAD_CONFIG
    assert words in problem.cause


def test_a_node_without_a_config_does_not_load_the_models():
    script = (
        "import sys; from adapters.files.config.files import ConfigFiles;"
        "ConfigFiles(None, {}).load(None); sys.exit('pydantic' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=30).returncode == 0
