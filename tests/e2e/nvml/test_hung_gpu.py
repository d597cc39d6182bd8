"""A running agent on a real node withdraws failed GPUs from both APIs, whatever hangs on another GPU."""

import pytest

from tests.support.nvml.hung_gpu import (
    CallAfterXid,
    MigStep,
    MpsStart,
    RoutineCall,
    hung_gpu,
    withdraw_both,
)
from tests.support.nvml.standin import needs_isolation

pytestmark = [pytest.mark.cluster, needs_isolation]


@pytest.mark.parametrize(
    "kind",
    [MpsStart, *(pytest.param(it, marks=pytest.mark.long) for it in (MigStep, CallAfterXid, RoutineCall))],
)
def test_a_fatal_xid_withdraws_its_gpu_while_another_gpu_hangs(shared_node, tmp_path, kind):
    with hung_gpu(shared_node("main"), tmp_path, kind) as (node, hang):
        withdraw_both(node, hang)

        assert (node.in_slice(), node.allocatable(), hang.in_progress()) == (False, False, True)
