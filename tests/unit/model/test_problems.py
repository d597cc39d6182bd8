"""What code needs to know of a problem is in its fields, and not in its words."""

from dataclasses import replace

import pytest

from core.errors import Code, Location, Problem
from core.model.claim_spec import DeviceConstraint, SubRequest
from core.model.config import ServingApi
from core.model.node_status import ConfigReport, NodeReport, Readiness
from core.scheduling.allocator import refusals
from core.scheduling.allocator.reasons import (
    BrokenConstraint,
    CapacityExceeded,
    Contention,
    NothingPublished,
    Shortage,
    Unsatisfiable,
    UnusablePool,
)
from core.scheduling.allocator.shortage import RuledOut, name_claim, with_claim_names
from core.scheduling.filter.requirements import NodeInfo
from core.scheduling.filter.resource_reasons import nothing_offered

PROBLEM = Problem(Code.BAD_SELECTOR, "It is wrong", "Correct it")
ASK = SubRequest("a", "gpu")
CONSTRAINT = DeviceConstraint("gpu.nvidia.com/numa")
POOL = UnusablePool("gpu.nvidia.com", "node", "is incomplete")
HELD = ((("gpu.nvidia.com", "node", "gpu-0"), "ml/other"),)


def unsatisfiable(*reasons):
    return Unsatisfiable(reasons).problem


def test_location_and_transience_do_not_tell_problems_apart():
    assert len({PROBLEM, replace(PROBLEM, location=Location("a.yaml", 3), transient=True)}) == 1


@pytest.mark.parametrize(
    "problem_of",
    [
        lambda claim: unsatisfiable(Shortage(claim, "a", 1, 0, (RuledOut("'claim #0'", None, 1),), ())),
        lambda claim: unsatisfiable(POOL, Contention(((claim, "a"), (claim, "b")), 2, 1, ())),
        lambda claim: unsatisfiable(Contention(((claim, "a"), ("ml/x", "b")), 2, 2, ())),
        lambda claim: unsatisfiable(CapacityExceeded(((claim, "a"),), ("memory",), ())),
        lambda claim: unsatisfiable(BrokenConstraint(claim, CONSTRAINT, known=True)),
        lambda claim: refusals.class_not_found(claim, ASK, ()).problem,
        lambda claim: refusals.unsupported(name_claim(claim), ["field"]).problem,
        lambda claim: refusals.bad_selector(claim, ASK, "true", None, PROBLEM).problem,
        lambda claim: refusals.too_many_devices(claim, 33, by_all=False).problem,
        lambda claim: refusals.all_breaks_constraint(claim, ASK, CONSTRAINT).problem,
        lambda claim: refusals.all_of_unusable_pool(claim, ASK, POOL).problem,
        lambda claim: refusals.too_hard(["ml/x", claim, "ml/y"], 5),
        lambda claim: refusals.too_costly([claim], "true"),
    ],
)
def test_a_shared_answer_is_worded_as_if_found_for_the_claim_itself(problem_of):
    renamed = with_claim_names(problem_of("#0"), {"#0": "ml/job"})
    assert renamed == problem_of("ml/job")
    assert "ml/job" in renamed.cause


@pytest.mark.parametrize(
    ("reason", "transient"),
    [
        (Shortage("c", "a", 1, 1, (), HELD), True),
        (POOL, True),
        (Shortage("c", "a", 2, 1, (), HELD), False),
        (NothingPublished(), False),
    ],
)
def test_a_misfit_is_transient_if_waiting_is_enough(reason, transient):
    assert unsatisfiable(reason).transient is transient


@pytest.mark.parametrize(("code", "transient"), [(Code.STARTING, True), (Code.BAD_CONFIG, False)])
def test_a_reported_problem_is_transient_by_its_code(code, transient):
    report = NodeReport(
        agent_version="1",
        readiness=Readiness.NOT_READY,
        simulated=True,
        driver_version=None,
        gpus=(),
        problems=(replace(PROBLEM, code=code),),
        config=ConfigReport(None, (), "", ""),
    )
    obstacle = nothing_offered(NodeInfo("node", report=report), "It has none", ServingApi.DRA)
    assert obstacle.problem.transient is transient
