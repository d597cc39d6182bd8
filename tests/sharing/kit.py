from tests.rig import Rig

ON_DEMAND = "gpus: [{match: {}, mig: dynamic}]"
BY_MEMORY = "gpus: [{match: {}, shareBy: memory}]"
MIXED = "flags: {migStrategy: mixed}"


def node(cards, config="version: v1", without=(), prepare=lambda machine: None):
    """A running agent. `without` are the features that its cluster lacks."""
    rig = Rig(cards).configure(config)
    rig.features -= set(without)
    prepare(rig.machine)
    return rig.start()


def listing(rig):
    return rig.graph.dispatcher().listing


def partitions(rig, index=0):
    return sorted(instance.profile for instance in rig.machine.state().cards[index].mig_instances)


def compute_modes(rig):
    return [card.settings.compute_mode.value for card in rig.machine.state().cards]
