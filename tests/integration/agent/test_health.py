"""Health in a running agent, on the NVML adapter and on simulated GPUs."""

import re

import grpc
import pytest

from adapters.disk.host import read_boot_id
from adapters.grpc.protos import dra_health_pb2 as wire
from adapters.grpc.server import channel_to
from gpudra.backends import agents_machine
from tests.support.cluster import wait_for
from tests.support.nvml.standin import Host, needs_isolation


def await_units(node, *healthy):
    wanted = ["Healthy" if each else "Unhealthy" for each in healthy]
    wait_for(lambda: [it.health for it in node.plugin().lists[-1]] == wanted, f"{wanted}", interval=0.05)


def simulated_gpus(node):
    return agents_machine(node.directory / "plugins", read_boot_id)


@needs_isolation
def test_through_nvml_a_fatal_xid_withdraws_its_gpu_and_frees_it_for_a_reset(machine, tmp_path):
    with Host(tmp_path, "a10:2") as host:
        agent = machine.start(*host.flags, wrapper=host.wrapper, FAKE_GPUS="")
        await_units(machine, True, True)
        host.machine.xid("0", 13)
        host.machine.xid("1", 48)
        await_units(machine, True, False)
        host.machine.reset("1", wait_seconds=30)
        agent.stop()  # Only to spare the wait for the next examination.
        machine.kubelet.plugins.clear()
        agent = machine.start(*host.flags, wrapper=host.wrapper, FAKE_GPUS="")
        await_units(machine, True, True)
        agent.stop()


def test_metrics_tell_faults_from_harmless_xids(machine):
    agent = machine.start()
    await_units(machine, True, True)
    for gpu, xid in ("0", 13), ("0", 13), ("1", 48):
        simulated_gpus(machine).xid(gpu, xid)
    await_units(machine, True, False)
    lines = re.findall(r"(?m)^gpudra_gpu_(healthy|withdrawn|xids_total){(.*)} (\d)", agent.get("/metrics")[1])
    assert [(name, re.findall(r'(?:code|device|xid)="(.*?)"', labels), n) for name, labels, n in lines] == [
        ("healthy", ["gpu-0"], "1"),
        ("healthy", ["gpu-1"], "0"),
        ("withdrawn", ["GpuXid", "gpu-1"], "1"),
        ("xids_total", ["gpu-0", "13"], "2"),
        ("xids_total", ["gpu-1", "48"], "1"),
    ]
    assert agent.get("/healthz")[0] == 200


@pytest.mark.long
def test_a_hung_gpu_costs_one_gpu_and_not_the_agent(machine):
    agent = machine.start()
    await_units(machine, True, True)
    simulated_gpus(machine).fail("0", "all", "hang")
    assert machine.plugin().allocate([machine.kubelet.ids("nvidia.com/gpu")[1]])
    await_units(machine, False, True)
    assert agent.get("/healthz")[0] == 200
    simulated_gpus(machine).mend("0")
    await_units(machine, True, True)


@pytest.mark.parametrize("version", ["v1", "v1alpha1"])
def test_the_health_stream_gives_the_reason_and_does_not_hold_up_an_exit(machine, version):
    agent = machine.start(GPUDRA_API="dra")
    wait_for((socket := machine.state / "dra.sock").exists, "the DRA socket", interval=0.05)
    with channel_to(socket) as channel:
        method = f"/{version}.DRAResourceHealth/NodeWatchResources"
        stream = channel.unary_stream(method, None, wire.NodeWatchResourcesResponse.FromString)(
            b"", timeout=60
        )
        assert [(it.device.device_name, it.health) for it in next(stream).devices] == [
            ("gpu-0", wire.HEALTHY),
            ("gpu-1", wire.HEALTHY),
        ]
        simulated_gpus(machine).xid("1", 48)
        report = next(report for report in stream if report.devices[1].health == wire.UNHEALTHY)
        assert report.devices[1].message.startswith("GpuXid: gpu-1 reported Xid 48")
        assert agent.stop() == 0
        list(stream)
        assert stream.code() is grpc.StatusCode.OK
