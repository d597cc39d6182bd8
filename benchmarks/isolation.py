"""How soon a fatal Xid withdraws its GPU from each API, while something hangs on another GPU."""

import tempfile
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

from benchmarks.timing import print_table
from tests.support.cluster import CLUSTERS, Node
from tests.support.cluster.waiting import Hopeless
from tests.support.nvml.hung_gpu import (
    CallAfterXid,
    MigStep,
    MpsStart,
    RoutineCall,
    hung_gpu,
    withdraw_both,
)

CASES = {
    "An MPS daemon's start": MpsStart,
    "A switch of MIG mode": MigStep,
    "An NVML call, after an Xid on that GPU": CallAfterXid,
    "A routine NVML call": RoutineCall,
}


def run():
    # A world prints its agent's log as it ends.
    with redirect_stderr(StringIO()), Node(**CLUSTERS["main"]) as cluster:
        rows = [(title, *_measure(cluster, kind)) for title, kind in CASES.items()]
    print_table(("What hangs on another GPU", "Xid to ResourceSlice", "Xid to kubelet"), rows)


def _measure(cluster, kind):
    with tempfile.TemporaryDirectory() as directory, hung_gpu(cluster, Path(directory), kind) as (node, hang):
        try:
            seconds = withdraw_both(node, hang)
        except Hopeless as late:
            return str(late), ""
    return [f"{seconds[api]:.2f} s" for api in ("ResourceSlice", "kubelet")]
