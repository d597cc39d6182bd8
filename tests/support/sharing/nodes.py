"""These helpers start an agent whose GPUs are shared, and read what it did to them."""

import json
import re

from core.model.releases import NEWEST
from tests.support.simulated_node import Rig

ON_DEMAND = "gpus: [{match: {}, mig: dynamic}]"
BY_MEMORY = "gpus: [{match: {}, shareBy: memory}]"
MIXED = "flags: {migStrategy: mixed}"


def node(gpus, config="version: v1", without=(), prepare=lambda machine: None, release=NEWEST):
    """A running agent. `without` are the features that its cluster lacks."""
    rig = Rig(gpus, release=release).configure(config)
    rig.features -= set(without)
    prepare(rig.machine)
    return rig.start()


def replicas(count, how="timeSlicing"):
    resources = f"[{{name: nvidia.com/gpu, replicas: {count}}}]"
    return f"{{sharing: {{{how}: {{resources: {resources}}}}}, gpus: [{{match: {{}}, api: dra}}]}}"


def allocatable(rig):
    return rig.services.advertisement_reconciler.allocatable


def partitions(rig, index=0):
    return sorted(instance.profile for instance in rig.machine.state().gpus[index].mig_instances)


def compute_modes(rig):
    return [gpu.settings.compute_mode.value for gpu in rig.machine.state().gpus]


def forget_allocations(rig):
    """Leave the records, and their copies in the specs, as the first release wrote them."""
    directory = rig.checkpoint_directory()
    for name in directory.names():
        record = json.loads(directory.read(name))
        for hold in record["holds"]:
            del hold["allocated"], hold["shares"]
        directory.write(name, json.dumps(record).encode())
    for name in rig.cdi.names():
        spec, changes = re.subn(rb', ?\\"allocated\\":[^,]*, ?\\"shares\\":[^,}]*', b"", rig.cdi.read(name))
        assert changes
        rig.cdi.write(name, spec)


def share(device, number, **consumed):
    return {"device": device, "shareID": f"share-{number}", "consumedCapacity": {"shares": "1", **consumed}}


def assert_untouched(rig):
    assert (set(compute_modes(rig)), partitions(rig)) == ({"Default"}, [])
    assert (dict(rig.mps.daemons()), list(rig.checkpoints()), rig.specs()) == ({}, [], [])
    assert not rig.machine.state().gpus[0].mig_enabled
