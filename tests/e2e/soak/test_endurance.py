"""One agent process serves claim after claim, and stays the size that it was."""

import itertools
from pathlib import Path

import pytest

from gpudra.scenarios.manifests import gpu_config
from tests.support.kubelet_client import DraClient, allocate_by_hand

pytestmark = pytest.mark.cluster

LONG = gpu_config({"strategy": "TimeSlicing", "timeSlicingConfig": {"interval": "Long"}})
BATCH = 100


def size_of(pid):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return (
        int(status["VmRSS"].split()[0]),
        int(status["Threads"]),
        len(list(Path(f"/proc/{pid}/fd").iterdir())),
    )


@pytest.mark.parametrize("claims", [300, pytest.param(5000, marks=pytest.mark.long)])
def test_memory_threads_and_descriptors_stay_flat(real, claims):
    host = real.start_agent("--fake-gpus=t4:2", "--http-endpoint=127.0.0.1:9400")
    numbers = itertools.count()

    def serve(count):
        """Each claim is new, so that whatever is kept by name or UID would pile up."""
        for number in itertools.islice(numbers, count):
            config = [LONG] * (number % 2)
            claim = allocate_by_hand(real.api, real.namespace, f"c{number}", host.name, ["gpu-0"], config)
            assert not kubelet.prepare(claim)[claim.uid].error
            assert not kubelet.unprepare(claim)[claim.uid].error
        return size_of(host.agent.pid)

    with DraClient(host.state / "dra.sock") as kubelet:
        kib, threads, descriptors = serve(BATCH)
        later_kib, later_threads, later_descriptors = serve(claims)
    print(f"KiB {kib} to {later_kib}, threads {threads} to {later_threads}")
    # Pools grow by a thread or a connection when two calls happen to overlap. A leak would be hundreds.
    assert later_threads <= threads + 3
    assert later_descriptors <= descriptors + 3
    assert later_kib <= kib + 1024
    assert not host.checkpoints()
