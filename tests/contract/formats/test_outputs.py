"""What scripts, log collectors and dashboards read of the first release is still there."""

import json
import logging
from dataclasses import replace

import pytest

from adapters.disk.host import read_boot_id
from adapters.k8s.api import EVENT, POD, ref_of
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.node.events import ApiEventRecorder
from adapters.metrics.controller import ControllerMetrics
from core.errors import Code, Problem
from core.model.claim import ObjectRef
from core.model.immediate_claim import (
    AdoptAllocation,
    AllocateClaim,
    PruneConsumers,
    ReleaseClaim,
    ReserveForPods,
    RewriteAllocation,
    WatchedClaim,
    WithdrawAllocation,
)
from gpudra.backends import new_machine
from gpudra.runtime import LogFormat, LogLevel, start_logging
from gpudra.settings import simulation_directory
from gpudra.views.doctor import report_on
from tests.contract.formats.node_report import GPU, REPORT
from tests.contract.formats.samples import assert_has_keys_of, assert_has_values_of
from tests.support.diagnostics.installation import Cluster, not_ready, problem, ready
from tests.support.diagnostics.workloads import claiming

CLAIM = ObjectRef("ml", "claim-0", "uid-claim")
GPUS = "t4,h100@mig=3g.40gb"


def troubled_cluster():
    cluster = Cluster()
    cluster.add_node("a", replace(REPORT, gpus=(GPU,)))
    cluster.add_node("b", ready())
    cluster.add_node("c", not_ready(Code.DRIVER_UNAVAILABLE))
    cluster.hold("b", "training", "gpu-0", pods=["trainer"])
    return cluster


def test_status_has_the_keys_of_format_1():
    cluster = troubled_cluster()
    assert_has_keys_of("status.json", cluster.status())
    cluster.forbidden.add(POD)
    assert_has_keys_of("status-forbidden.json", cluster.status()["forbidden"])


def test_status_gives_a_taint_with_its_rule():
    cluster = troubled_cluster()
    cluster.add_rule("repair", pool="b")
    (taint,) = next(it for it in cluster.status()["nodes"] if it["name"] == "b")["gpus"][0]["taints"]
    assert json.loads(json.dumps(taint)) == {
        "rule": "repair",
        "key": "example.com/repair",
        "value": "",
        "effect": "NoSchedule",
        "devices": ["gpu-0"],
    }


def test_doctor_has_the_keys_of_format_1():
    assert_has_keys_of("doctor.json", report_on(troubled_cluster().examine()))


def test_explain_has_the_keys_of_format_1(gpudra, world):
    world.add_node("a", "t4")
    world.apply(claiming("p", count=2))
    pod = ref_of(world.api.get(POD, "p", "default"))
    (recorder := ApiEventRecorder(world.api, "a")).warn_pod(pod, problem(Code.GPU_LOST))
    recorder.flush()
    assert_has_keys_of("explain.json", gpudra("explain", "pod/p", "-n", "default", "-o", "json").json)


def test_simulate_has_the_keys_of_format_1(gpudra, tmp_path):
    (tmp_path / "in.yaml").write_text("\n---\n".join(map(json.dumps, [*claiming("p"), *claiming("q", 3)])))
    assert_has_keys_of(
        "simulate.json", gpudra("simulate", "in.yaml", "--node", f"a={GPUS}", "-o", "json").json
    )


def test_validate_has_the_keys_of_format_1(gpudra, tmp_path):
    (tmp_path / "config.yaml").write_text("version: v1\nflags: {migStrategy: some}\n")
    assert_has_keys_of("validate.json", gpudra("validate", "config.yaml", "-o", "json").json)


def test_devices_has_the_keys_of_format_1(gpudra):
    assert_has_keys_of(
        "devices.json", gpudra("devices", "--fake-gpus", GPUS, "--node-name", "a", "-o", "json").json
    )


def test_fake_gpu_show_has_the_keys_of_format_1(gpudra, tmp_path):
    new_machine(GPUS, "a", read_boot_id, simulation_directory(tmp_path / "node"))
    assert_has_keys_of("fake-gpu-show.json", gpudra("fake-gpu", "show", "-o", "json").json)


def test_an_event_has_the_name_and_values_of_format_1():
    recorder = ApiEventRecorder(api := MemoryApi(), "a")
    recorder.warn_claim(CLAIM, (), Problem(Code.GPU_LOST, "It broke", "Mend it"))
    recorder.flush()
    (event,) = api.find(EVENT)
    lasting = {key: it for key, it in event.items() if not key.endswith("Timestamp")}
    assert_has_values_of("event.json", lasting | {"metadata": {"name": event["metadata"]["name"]}})


@pytest.mark.usefixtures("gpudra")  # It puts the loggers back.
def test_a_log_entry_has_the_keys_of_format_1(capsys, monkeypatch):
    for name in "logThreads", "logProcesses", "logMultiprocessing", "_srcfile":
        monkeypatch.setattr(logging, name, getattr(logging, name))  # Put back afterwards.
    start_logging(LogFormat.JSON, LogLevel.WARNING)
    extra = {"code": Code.GPU_LOST, "claim": CLAIM}
    logging.getLogger("gpudra").warning("It broke", extra=extra, exc_info=ValueError("no"))
    assert_has_keys_of("log-entry.json", json.loads(capsys.readouterr().err))


def counted(*changes):
    metrics = ControllerMetrics(lambda: True)
    for change in changes:
        metrics.count(change, "ok")
    return [
        line for line in metrics.page()[2].decode().splitlines() if line.startswith("gpudra_immediate_ch")
    ]


def test_changes_to_claims_are_counted_under_the_labels_of_format_1():
    claim, why = WatchedClaim(CLAIM, 1), problem(Code.GPU_LOST)
    changes = (
        AllocateClaim(claim, "a", ()),
        AdoptAllocation(claim),
        PruneConsumers(claim, ()),
        WithdrawAllocation(claim, why),
        ReleaseClaim(claim),
    )
    assert_has_values_of("controller-metrics.json", counted(*changes))


def test_rewrites_and_reservations_have_labels_of_their_own():
    claim = WatchedClaim(CLAIM, 1)
    assert counted(RewriteAllocation(claim, ()), ReserveForPods(claim, ())) == [
        f'gpudra_immediate_changes_total{{change="{label}",result="ok"}} 1.0'
        for label in ("rewrite", "reserve")
    ]
