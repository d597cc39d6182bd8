from core.releases import NEWEST
from tests.rig import Rig

ON_DEMAND = "gpus: [{match: {}, mig: dynamic}]"
BY_MEMORY = "gpus: [{match: {}, shareBy: memory}]"
MIXED = "flags: {migStrategy: mixed}"


def node(cards, config="version: v1", without=(), prepare=lambda machine: None, release=NEWEST):
    """A running agent. `without` are the features that its cluster lacks."""
    rig = Rig(cards, release=release).configure(config)
    rig.features -= set(without)
    prepare(rig.machine)
    return rig.start()


def replicas(count, how="timeSlicing"):
    resources = f"[{{name: nvidia.com/gpu, replicas: {count}}}]"
    return f"{{sharing: {{{how}: {{resources: {resources}}}}}, gpus: [{{match: {{}}, api: dra}}]}}"


def listing(rig):
    return rig.services.dispatcher.listing


def partitions(rig, index=0):
    return sorted(instance.profile for instance in rig.machine.state().cards[index].mig_instances)


def compute_modes(rig):
    return [card.settings.compute_mode.value for card in rig.machine.state().cards]
