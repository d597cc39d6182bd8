"""A reader who follows one prepare, from the DRA service to the disk, has few modules to open."""

import sys
from pathlib import Path

import core
from tests.support.simulated_node import Rig, time_slicing

MAX_MODULES = 15
ROOT = Path(core.__file__).parent.parent
SOURCE = ("core/", "adapters/", "gpudra/")
# The GPU backend and the Kubernetes adapter stand behind ports, and so does all that they call.
BEHIND_A_PORT = ("adapters/fake_gpu/", "adapters/k8s/")
ONE_GPU = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}]}}


def module_of(frame):
    return frame.f_code.co_filename.removeprefix(f"{ROOT}/")


def is_behind_a_port(frame):
    while frame and not module_of(frame).startswith(BEHIND_A_PORT):
        frame = frame.f_back
    return frame is not None


def modules_run_by(action):
    modules = set()

    def on_event(frame, event, _):
        if event == "call" and module_of(frame).startswith(SOURCE) and not is_behind_a_port(frame):
            modules.add(module_of(frame))

    previous = sys.getprofile()
    sys.setprofile(on_event)
    try:
        action()
    finally:
        sys.setprofile(previous)
    return modules


def test_a_time_sliced_prepare_passes_through_few_modules():
    rig = Rig().start()
    rig.hold("gpu-1", config=[time_slicing("Long")], spec=ONE_GPU)  # The first one imports modules.
    claim = rig.claim("gpu-0", config=[time_slicing("Long")], spec=ONE_GPU)

    modules = modules_run_by(lambda: rig.prepare(claim))

    assert rig.time_slices() == ["Long", "Long"]
    assert {"core/node/dra/prepare.py", "adapters/disk/cdi.py"} <= modules
    assert len(modules) <= MAX_MODULES, sorted(modules)
