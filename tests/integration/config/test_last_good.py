"""The last good config outlasts its agent, however the current one has gone wrong."""

import json
import shutil
import threading
from contextlib import suppress

import pytest

from adapters.disk.directory import MemoryDirectory
from adapters.files.config.files import ConfigFiles
from adapters.k8s.api import NODE
from core.diagnostics.doctor.findings import CheckOutcome
from core.errors import BadInput, Code, Refusal, Unreachable
from core.model.config import IdStrategy, ServingApi
from core.model.node_status import NodeReport, Readiness
from core.model.releases import SliceSupport
from core.model.resource_slice import Feature
from core.node import config_manager as manager_module
from core.node.config_manager import CONFIG_LABEL
from gpudra.container import config_files
from gpudra.settings import Settings
from tests.support.diagnostics.installation import Cluster
from tests.support.paths import REPOSITORY
from tests.support.simulated_node import DISK_FULL, NODE_NAME, Rig

SHARED = """# Four to a GPU.
version: v1
sharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}
gpus: [{match: {index: 0}, api: dra}]
"""
BROKEN = SHARED.replace("4", "four")
COPY = "last-good-config.json"
API_DOWN = Unreachable(Code.API_UNREACHABLE, "The API server is down", "Start it")


def start(rig, path, **overrides):
    files = ConfigFiles(path, overrides)
    rig.names, rig.load, rig.parse = files.names, files.load, files.parse
    return rig.reboot()


def label(rig, name):
    rig.api.patch(NODE, NODE_NAME, "", {"metadata": {"labels": {CONFIG_LABEL: name}}})


def report(rig):
    return rig.services.status_builder.report(NodeReport("test", Readiness.NOT_READY))


def codes(rig):
    return [problem.code for problem in report(rig).problems]


def threads_of_a_new_claim(rig):
    rig.hold("gpu-0-replica-0")
    (daemon,) = rig.mps.running().values()
    return daemon.limits.thread_percentage


@pytest.fixture
def directory(tmp_path):
    (directory := tmp_path / "configs").mkdir()
    (directory / "shared").write_text(SHARED)
    (directory / "default").write_text("version: v1")
    return directory


@pytest.fixture
def rig(directory):
    rig = Rig("l4")
    label(rig, "shared")
    return start(rig, directory)


MISHAPS = {
    "a bad edit": (lambda directory: (directory / "shared").write_text(BROKEN), Code.BAD_CONFIG),
    "the label's config is gone": (lambda directory: (directory / "shared").unlink(), Code.CONFIG_NOT_FOUND),
    "no config is left": (
        lambda directory: [it.unlink() for it in directory.iterdir()],
        Code.CONFIG_NOT_FOUND,
    ),
    "the directory is gone": (shutil.rmtree, Code.BAD_CONFIG),
}


@pytest.mark.parametrize(("mishap", "code"), MISHAPS.values(), ids=MISHAPS)
def test_a_node_reboots_into_its_last_good_config_and_says_so_until_the_current_one_works(
    rig, directory, mishap, code
):
    mishap(directory)
    assert threads_of_a_new_claim(start(rig, directory)) == 25
    assert codes(rig) == rig.warnings() == [code, Code.CONFIG_NOT_CURRENT]
    assert (report(rig).readiness, report(rig).config.effective_name) == (Readiness.READY, "shared")

    directory.mkdir(exist_ok=True)
    (directory / "shared").write_text(SHARED)
    rig.reconcile()
    assert (codes(rig), [event["count"] for event in rig.events()]) == ([], [1, 1])


def test_status_and_doctor_show_both_the_fault_and_what_is_in_force(rig, directory):
    (directory / "shared").write_text(BROKEN)
    (cluster := Cluster()).add_node("node", report(start(rig, directory)), labels={CONFIG_LABEL: "shared"})
    findings = {it.problem.code: it.outcome for it in cluster.examine()["config"].findings}
    assert findings == {Code.BAD_CONFIG: CheckOutcome.FAIL, Code.CONFIG_NOT_CURRENT: CheckOutcome.WARN}
    assert [it["code"] for it in cluster.status()["nodes"][0]["problems"]] == list(findings)


def test_the_copy_is_the_text_as_given_and_is_written_only_when_it_changes(rig, directory):
    assert json.loads(rig.state.read(COPY))["text"] == SHARED
    assert not [call for call in start(rig, directory).made("state.write") if COPY in call]
    rig.state.delete(COPY)
    rig.reconcile()
    assert json.loads(rig.state.read(COPY))["text"] == SHARED


def test_the_first_format_opens(directory):
    rig = Rig("l4")
    rig.state.write(COPY, (REPOSITORY / "tests/contract/formats/format_1/config" / COPY).read_bytes())
    assert threads_of_a_new_claim(start(rig, directory / "absent")) == 25


def test_the_flags_of_today_apply_to_the_stored_text(rig, directory):
    (directory / "shared").write_text(BROKEN)
    start(rig, directory, **{"plugin.deviceIDStrategy": "index"})
    assert rig.services.config_manager.effective_config.config.options.id_strategy is IdStrategy.INDEX
    assert threads_of_a_new_claim(rig) == 25


def test_a_config_that_was_taken_away_does_not_come_back(rig, directory):
    start(rig, None)
    assert list(start(rig, directory / "absent").offered()) == ["gpu-0"]


def start_without_api(rig, path):
    def refuse(call, _):
        if call.startswith("api."):
            raise API_DOWN

    rig.before = refuse
    with suppress(Unreachable):  # The rig gives up at the first step that fails.
        start(rig, path)
    rig.services.config_manager.refresh()
    return rig.services.config_manager.effective_config


def test_without_the_api_server_a_node_starts_on_the_config_that_its_label_last_named(rig, directory):
    assert start_without_api(rig, directory).config.text == SHARED
    assert codes(rig)[-2:] == [Code.API_UNREACHABLE, Code.CONFIG_NOT_CURRENT]
    rig.mend()
    rig.reconcile()
    assert Code.CONFIG_NOT_CURRENT not in codes(rig)


def test_without_the_api_server_a_node_keeps_to_the_api_that_it_had(directory):
    rig = Rig("l4")
    rig.fail("api.version_of", Refusal(Code.DRA_NOT_SERVED, "No DRA", "Upgrade"))
    assert (
        start(rig, directory / "default").services.config_manager.effective_config.serving_api
        is ServingApi.DEVICE_PLUGIN
    )
    assert start_without_api(rig, directory / "default").serving_api is ServingApi.DEVICE_PLUGIN


USELESS = {
    "cut short": (lambda copy: copy[:-9], "last-good-config.json is damaged"),
    "of the wrong type": (lambda copy: copy.replace(b'"shared"', b"7"), "last-good-config.json is damaged"),
    "refused by this release": (lambda copy: copy.replace(b"v1", b"v2"), "the stored copy of shared, line 2"),
}


@pytest.mark.parametrize(("spoil", "why"), USELESS.values(), ids=USELESS)
def test_with_a_useless_copy_nothing_is_offered_and_both_faults_are_named(rig, directory, spoil, why):
    rig.state.write(COPY, spoil(rig.state.read(COPY)))
    (directory / "shared").write_text(BROKEN)
    assert start(rig, directory).services.advertisement_reconciler.allocatable is None
    (problem,) = report(rig).problems
    assert (report(rig).readiness, problem.code) == (Readiness.NOT_READY, Code.BAD_CONFIG)
    assert "replicas" in problem.cause
    assert f"the last good config cannot be used either: {why}" in problem.cause


def on_a_full_disk_from_no_limits_to_mps(directory):
    rig = start(Rig("l4"), directory)
    rig.fail("state.write", DISK_FULL, lambda name, *_: name == COPY)
    label(rig, "shared")
    rig.services.node.refresh()
    rig.reconcile()
    assert (report(rig).config.effective_name, codes(rig)) == ("shared", [Code.DISK_FAILED])
    (directory / "shared").write_text(BROKEN)
    return rig


def test_a_config_that_could_not_be_stored_never_gives_way_to_an_older_one(directory):
    rig = on_a_full_disk_from_no_limits_to_mps(directory)
    assert start(rig, directory).services.config_manager.effective_config is None


def test_a_config_is_stored_once_the_disk_works_though_its_file_has_broken_meanwhile(directory):
    rig = on_a_full_disk_from_no_limits_to_mps(directory)
    rig.mend()
    rig.reconcile()
    assert threads_of_a_new_claim(start(rig, directory)) == 25


def test_a_broken_single_file_stops_only_an_agent_that_has_no_good_one_stored(directory):
    rig, settings = (
        start(Rig("l4"), directory / "shared"),
        Settings(NODE_NAME, config_path=directory / "shared"),
    )
    (directory / "shared").write_text(BROKEN)
    assert config_files(settings, rig.state).names() is None
    assert threads_of_a_new_claim(start(rig, directory / "shared")) == 25
    with pytest.raises(BadInput, match=r"BadConfig: .*shared, line 3"):
        config_files(settings, MemoryDirectory())


def test_a_wrong_flag_stops_the_agent_whatever_is_stored(rig):
    with pytest.raises(BadInput, match="A flag or variable"):
        config_files(Settings(NODE_NAME, config_overrides={"migStrategy": "sideways"}), rig.state)


def test_what_is_learnt_of_the_server_during_a_refresh_is_kept(rig, monkeypatch):
    config_manager, server = rig.services.config_manager, SliceSupport(frozenset({Feature.DEVICE_TAINTS}))
    build, learners = manager_module.EffectiveConfig, []

    def build_and_be_overtaken(*fields):
        built = build(*fields)
        learners.append(learner := threading.Thread(target=config_manager.learn, args=(server,)))
        learner.start()
        learner.join(0.05)  # It must either end now, or wait for the refresh.
        return built

    monkeypatch.setattr(manager_module, "EffectiveConfig", build_and_be_overtaken)
    config_manager.refresh()
    learners[0].join()
    assert config_manager.effective_config.server is server
