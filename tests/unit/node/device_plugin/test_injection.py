"""Which list strategy a node uses, and what it offers, by what its container runtime can do."""

from dataclasses import replace

import pytest

from adapters.k8s.api import NODE
from core.diagnostics.doctor.examine import examine_machine
from core.errors import Code, GpudraError, Problem, Unreachable
from core.model.config import ServingApi
from core.model.device_plugin import PodDevice
from core.model.node_status import NodeReport, Readiness
from core.node.device_config.configurator import DeviceConfigurator
from core.ports.container_runtime import RuntimeInfo, RuntimeUnknown
from gpudra.backends import simulated_gpus
from gpudra.scenarios import manifests
from gpudra.scenarios.embedded_world import EmbeddedWorld
from gpudra.scenarios.steps.config import write_config
from gpudra.scenarios.world import uuids_seen
from tests.support.device_plugin.both_apis import GPU
from tests.support.device_plugin.runtimes import BY_RUNTIME_CLASS, NO_CDI, NVIDIA_BY_DEFAULT, OPERATOR, PLAIN
from tests.support.simulated_node import NODE_NAME, Rig

OTHER_DIRECTORY = replace(PLAIN, spec_dirs=("/etc/cdi",), reads_our_specs=False)
DOWN = RuntimeUnknown("It does not answer")
NO_LIBCUDA = Unreachable(Code.DRIVER_FILES_MISSING, "libcuda is missing", "Install it")


def node(runtime, plugin="{}", kubelet="v1.34.3", node_says="containerd://2.1.4", api="device-plugin"):
    rig = Rig().configure(
        f"{{version: v1, flags: {{plugin: {plugin}}}, gpus: [{{match: {{}}, api: {api}}}]}}"
    )
    info = {"kubeletVersion": kubelet, "containerRuntimeVersion": node_says}
    rig.api.patch(NODE, NODE_NAME, "", {"status": {"nodeInfo": info}})
    rig.runtime, rig.as_real = runtime, True
    return rig.start()


def report(rig):
    return rig.services.status_builder.report(NodeReport("test", Readiness.NOT_READY))


def on_offer(rig):
    return len(rig.offered()) + sum(unit.healthy for unit in rig.units.get(GPU, ()))


def pass_time(rig, seconds=10):
    rig.clock.advance(seconds)
    rig.reconcile()


def strategies_granted(rig):
    grant = rig.services.plugin_service.allocate(GPU, [rig.uuid(0)])
    uses = {
        "envvar": grant.env["NVIDIA_VISIBLE_DEVICES"] == rig.uuid(0),
        "cdi-annotations": any(key.startswith("cdi.k8s.io/") for key in grant.annotations),
        "cdi-cri": grant.cdi_ids,
    }
    return tuple(name for name, is_used in uses.items() if is_used)


@pytest.mark.parametrize(
    ("runtime", "given", "chosen", "warnings"),
    [
        (PLAIN, {}, ("cdi-cri",), []),
        (OPERATOR, {}, ("cdi-cri",), []),
        (OPERATOR, {"kubelet": "v1.30.9"}, ("cdi-annotations",), []),
        (
            OPERATOR,
            {"kubelet": "v1.27.1", "plugin": "{cdiAnnotationPrefix: a.io/}"},
            ("cdi-annotations",),
            [],
        ),
        (replace(PLAIN, version="1.7.1"), {}, ("cdi-annotations",), []),
        (NVIDIA_BY_DEFAULT, {}, ("envvar",), []),
        (replace(NVIDIA_BY_DEFAULT, cdi_enabled=False), {}, ("envvar",), []),
        (BY_RUNTIME_CLASS, {}, ("envvar",), ["NvidiaRuntimeMissing"]),
        (replace(OTHER_DIRECTORY, handlers=OPERATOR.handlers), {}, ("envvar",), ["NvidiaRuntimeMissing"]),
        (replace(NO_CDI, handlers={"runc": None}), {}, ("envvar",), ["RuntimeUnknown"]),
        (DOWN, {}, ("envvar", "cdi-cri"), ["RuntimeUnknown"]),
        (DOWN, {"node_says": "containerd://1.6.8"}, ("envvar",), ["RuntimeUnknown"]),
        (RuntimeInfo("docker", "27.1.1"), {}, ("envvar",), ["RuntimeUnknown"]),
        (OPERATOR, {"plugin": "{deviceListStrategy: envvar}"}, ("envvar",), ["NvidiaRuntimeMissing"]),
        (PLAIN, {"plugin": "{deviceListStrategy: [envvar, cdi-cri]}"}, ("envvar", "cdi-cri"), []),
        (NO_CDI, {"plugin": "{passDeviceSpecs: true}"}, ("envvar",), ["NvidiaRuntimeMissing"]),
    ],
)
def test_the_strategy_in_force_is_granted_and_reported(runtime, given, chosen, warnings):
    rig = node(runtime, **given)
    assert (strategies_granted(rig), rig.warnings(), on_offer(rig)) == (chosen, warnings, 2)
    said = report(rig).runtime
    assert said.list_strategies == chosen
    assert said.list_reason.startswith(f"{' and '.join(chosen)}, because ")
    assert bool(said.unknown) == (warnings == ["RuntimeUnknown"])


@pytest.mark.parametrize(
    ("runtime", "given", "code"),
    [
        (NO_CDI, {}, "NvidiaRuntimeMissing"),
        (OTHER_DIRECTORY, {}, "NvidiaRuntimeMissing"),
        (PLAIN, {"plugin": "{deviceListStrategy: envvar}"}, "NvidiaRuntimeMissing"),
        (PLAIN, {"plugin": "{deviceListStrategy: volume-mounts}"}, "NvidiaRuntimeMissing"),
        (BY_RUNTIME_CLASS, {"plugin": "{deviceListStrategy: cdi-cri}"}, "CdiDisabled"),
        (PLAIN, {"plugin": "{deviceListStrategy: cdi-cri}", "kubelet": "v1.27.1"}, "CdiUnsupported"),
        (
            PLAIN,
            {"plugin": "{deviceListStrategy: cdi-annotations, cdiAnnotationPrefix: a.io/}"},
            "CdiUnsupported",
        ),
        (
            replace(NVIDIA_BY_DEFAULT, reads_our_specs=False),
            {"plugin": "{deviceListStrategy: [envvar, cdi-cri]}"},
            "CdiDisabled",
        ),
        (NO_CDI, {"api": "dra"}, "CdiDisabled"),
        (OTHER_DIRECTORY, {"api": "dra"}, "CdiDisabled"),
        (DOWN, {"api": "dra", "node_says": "containerd://1.6.8"}, "CdiUnsupported"),
    ],
)
def test_nothing_is_offered_where_no_pod_could_get_its_gpu(runtime, given, code):
    rig = node(runtime, **given)
    said = report(rig)
    assert (on_offer(rig), rig.warnings(), said.readiness) == (0, [code], Readiness.NOT_READY)
    assert [gpu.problem for gpu in said.gpus] == [said.problems[0]] * 2


def test_the_choice_follows_the_operator_as_it_reconfigures_the_runtime():
    rig = node(NO_CDI)
    assert on_offer(rig) == 0
    for rig.runtime, chosen in (NVIDIA_BY_DEFAULT, "envvar"), (OPERATOR, "cdi-cri"):
        pass_time(rig)
        assert (strategies_granted(rig), on_offer(rig), report(rig).problems) == ((chosen,), 2, ())


def test_a_runtime_that_is_down_changes_nothing_and_is_unknown_only_after_a_while():
    rig = node(OPERATOR)
    before, rig.runtime = report(rig), DOWN
    for _ in range(3):
        pass_time(rig)
        assert report(rig) == before
    pass_time(rig, 600)
    assert report(rig).runtime.unknown == DOWN.problem
    assert (strategies_granted(rig), on_offer(rig)) == (("cdi-cri",), 2)
    rig.runtime = OPERATOR
    pass_time(rig)
    assert report(rig) == before


def test_missing_files_never_turn_a_node_to_a_strategy_under_which_plain_pods_get_no_gpu():
    rig = node(OPERATOR)
    rig.fail("gpus.driver_edits", NO_LIBCUDA)
    pass_time(rig)
    assert (report(rig).runtime.list_strategies, on_offer(rig)) == (("cdi-cri",), 0)
    assert rig.warnings() == ["DriverFilesMissing"]


@pytest.mark.parametrize("runtime", [NVIDIA_BY_DEFAULT, DOWN])
def test_missing_files_are_named_also_where_nvidias_runtime_may_find_them_itself(runtime):
    rig = node(runtime)
    rig.fail("gpus.driver_edits", NO_LIBCUDA)
    pass_time(rig)
    assert (strategies_granted(rig), on_offer(rig)) == (("envvar",), 2)
    assert "DriverFilesMissing" in rig.warnings()


def test_a_claim_that_was_allocated_before_cdi_went_off_is_refused_and_a_prepared_one_is_not():
    rig = node(PLAIN, api="dra")
    running, rig.runtime = rig.hold("gpu-0"), NO_CDI
    pass_time(rig)
    with pytest.raises(GpudraError, match="CdiDisabled"):
        rig.hold("gpu-1")
    assert rig.prepare(running)


def test_one_api_goes_on_serving_when_the_other_cannot():
    rig = node(replace(NVIDIA_BY_DEFAULT, cdi_enabled=False))
    rig.configure(
        "{version: v1, gpus: [{match: {index: 0}, api: dra}, {match: {}, api: device-plugin}]}"
    ).start()
    for _ in range(4):  # The first GPU's lease has to end.
        pass_time(rig)
    said = report(rig)
    assert (on_offer(rig), said.readiness) == (1, Readiness.READY)
    assert {gpu.api: gpu.problem and gpu.problem.code for gpu in said.gpus} == {
        ServingApi.DRA: Code.CDI_DISABLED,
        ServingApi.DEVICE_PLUGIN: None,
    }


@pytest.mark.parametrize("api", ["dra", "device-plugin"])
@pytest.mark.parametrize(("call", "left"), [("gpus.driver_edits", 0), ("gpus.gpu_edits", 1)])
@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_device_whose_files_are_missing_is_not_on_offer_until_they_return(api, call, left, from_the_start):
    rig = node(PLAIN, api=api)
    rig.fail(call, NO_LIBCUDA, when=lambda subject: getattr(subject, "index", 0) == 0)
    if from_the_start:
        rig.units = {}
        rig.start()
    else:
        pass_time(rig)
    said = report(rig)
    assert on_offer(rig) == sum(not gpu.problem for gpu in said.gpus) == left
    assert said.readiness is (Readiness.READY if left else Readiness.NOT_READY)
    assert said.problems == (NO_LIBCUDA.problem,)

    rig.mend()
    pass_time(rig)
    assert (on_offer(rig), report(rig).problems) == (2, ())


@pytest.mark.parametrize("api", ["dra", "device-plugin"])
def test_running_pods_are_not_told_that_their_devices_failed(api):
    rig = node(PLAIN, api=api)
    if api == "dra":
        rig.hold("gpu-0", pods=["app"])
    else:
        rig.assigned = [PodDevice("default", "app", GPU, rig.uuid(0))]
    rig.fail("gpus.driver_edits", NO_LIBCUDA)
    pass_time(rig)
    rig.services.health_reporter.warn_holders()
    assert on_offer(rig) == 0
    assert not any(rig.services.health_reporter.device_health().values())
    assert rig.uuid(0) not in [unit.id for unit in rig.units.get(GPU, ())]
    assert {event["involvedObject"]["kind"] for event in rig.events()} == {"Node"}
    assert len(rig.specs()) == (1 if api == "dra" else 2)


@pytest.mark.parametrize("strategy", ["envvar", "volume-mounts", "cdi-annotations", "cdi-cri"])
def test_a_pod_in_memory_sees_its_gpu_under_every_strategy(tmp_path, strategy):
    write_config(tmp_path, None, f"{{version: v1, flags: {{plugin: {{deviceListStrategy: {strategy}}}}}}}")
    world = EmbeddedWorld()
    world.use_configs(tmp_path)
    world.add_node("node", "t4")
    world.apply([manifests.pod_asking("app", "nvidia.com/gpu")])
    gpu = world.hosts[0].machine.gpu("0").hardware.uuid
    assert world.eventually(lambda: uuids_seen(world, "app")) == [gpu]


@pytest.mark.parametrize(("runtime", "outcome"), [(NO_CDI, "fail"), (BY_RUNTIME_CLASS, "warn")])
def test_the_local_doctor_only_warns_of_cdi_being_off_where_nvidias_runtime_serves(runtime, outcome):
    gpus = simulated_gpus(Rig().machine)
    assert examine_machine(gpus, lambda: runtime, None)["cdi"].outcome == outcome


def test_a_standing_note_about_extra_devices_does_not_hurry_the_surveys(monkeypatch):
    note = Problem(Code.EXTRA_DEVICE_OFF, "gdrdrv is loaded", "Set the key")
    monkeypatch.setattr(DeviceConfigurator, "extra_problems", lambda _: [note])
    checkpoint_reconciler = Rig().start().services.checkpoint_reconciler
    assert (checkpoint_reconciler.problems, checkpoint_reconciler.seconds_until_due()) == ((note,), 20)
