"""These helpers make the calls on the GPU port that several parts of its contract need."""

from core.model.gpu import MigPlacement


def opened(rig):
    gpus = rig.open()
    return gpus, *gpus.discover().gpus


def at(gpu, name, start):
    return MigPlacement(next(profile for profile in gpu.mig_profiles if profile.name == name), start)


PATIENCE = 20


def heard(gpus, count):
    xids = []
    while len(xids) < count and (more := gpus.xids(PATIENCE)):
        xids += more
    return xids
