"""These helpers drive the status reporter and read what it wrote."""

from adapters.k8s.api import CLAIM, dig

WELL = {"Ready": ("True", "Prepared"), "Healthy": ("True", "NoFault")}
REPLICAS = """
version: v1
sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}
gpus: [{match: {}, api: dra}]
"""


def report(rig):
    """Make a pass, and another if the GPUs' workers have had something to answer."""
    rig.services.claim_status_reporter.reconcile()
    calls = len(rig.calls)
    for uuid in rig.services.discovery.uuids():
        rig.services.device_status_cache.answer(uuid)
    if len(rig.calls) > calls:
        rig.services.claim_status_reporter.reconcile()


def written(rig, ref):
    return dig(rig.api.get(CLAIM, ref.name, ref.namespace), "status", "devices") or []


def entries(rig, ref):
    report(rig)
    return written(rig, ref)


def conditions(entry):
    return {it["type"]: (it["status"], it["reason"]) for it in entry["conditions"]}


def calls_of(rig, seconds=1):
    """The outside calls of one pass a second."""
    rig.calls.clear()
    for _ in range(seconds):
        report(rig)
        rig.clock.advance(1)
    return [call[0] for call in rig.calls]


def set_status(rig, ref, **status):
    rig.api.patch_status(CLAIM, ref.name, ref.namespace, {"status": status})
