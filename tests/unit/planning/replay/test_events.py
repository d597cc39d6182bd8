"""Histories that were worked out step by step, and random ones against a reference with no allocator."""

import random
from collections import Counter
from dataclasses import dataclass
from functools import cache

import pytest

from adapters.files.tables.node_list import NodeRow
from core.planning.replay.events import play
from core.planning.replay.fleet import NodeChoice, ReplayFleet
from core.planning.replay.jobs import HistoryJob
from core.planning.replay.model_names import model_name
from core.planning.replay.statistics import WaitTimes, peak_demand, periods
from core.scheduling.trial_fleet import renamed_node
from gpudra.replay.fleet import as_listed, replay_node

GIB = 1024**3
_idle = cache(replay_node)


@dataclass(frozen=True)
class Node:
    model: str = "t4"
    gpus: int = 1
    cpu: int | None = None
    memory: int | None = None


def replay(jobs, *nodes, choice=NodeChoice.SPREAD):
    infos = []
    for number, node in enumerate(nodes):
        info, _ = _idle(f"{node.model}:{node.gpus}")
        row = NodeRow([], node.model, node.gpus, node.cpu, node.memory)
        infos.append(renamed_node(as_listed(info, row), f"n{number}"))
    return play(jobs, ReplayFleet(_idle("t4:1")[1], infos, choice))


def starts(outcome):
    return {run.job.name: run.start_ms for run in outcome.runs}


def test_a_job_runs_for_its_duration_from_when_it_starts():
    jobs = [HistoryJob("a", 0, 10, 1000), HistoryJob("b", 4, 10, 1000), HistoryJob("c", 5, 1, 1000)]
    assert starts(replay(jobs, Node())) == {"a": 0, "b": 10, "c": 20}


def test_a_job_that_ends_leaves_before_one_that_arrives_and_a_waiting_one_goes_first():
    jobs = [HistoryJob("a", 0, 10, 1000), HistoryJob("b", 10, 5, 1000)]
    assert starts(replay(jobs, Node())) == {"a": 0, "b": 10}
    assert starts(replay([*jobs, HistoryJob("older", 9, 1, 1000)], Node())) == {"a": 0, "older": 10, "b": 11}


def test_a_job_that_does_not_fit_holds_up_no_other():
    jobs = [HistoryJob("a", 0, 10, 1000), HistoryJob("big", 1, 5, 2000), HistoryJob("small", 2, 20, 1000)]
    assert starts(replay(jobs, Node(gpus=2))) == {"a": 0, "small": 2, "big": 22}


@pytest.mark.parametrize("shares", [[500, 500], [333, 333, 334], [999, 1], [25] * 40])
def test_shares_fill_a_gpu_exactly(shares):
    jobs = [HistoryJob(str(n), 0, 10, share) for n, share in enumerate([*shares, 1])]
    assert [run.start_ms for run in replay(jobs, Node()).runs] == [0] * len(shares) + [10]


def test_a_gpu_takes_no_more_jobs_than_mps_has_clients():
    outcome = replay([HistoryJob(str(n), 0, 10, 1) for n in range(50)], Node())
    assert Counter(starts(outcome).values()) == {0: 48, 10: 2}


def test_a_fraction_takes_a_gpu_that_cannot_be_shared_only_when_no_share_is_left():
    jobs = [HistoryJob(name, 0, 10, 500) for name in "abcd"]
    runs = replay(jobs, Node("p100"), Node("t4")).runs
    assert [(run.node, run.start_ms, *run.held.values()) for run in runs] == [
        ("n1", 0, 500),
        ("n1", 0, 500),
        ("n0", 0, 1000),
        ("n1", 10, 500),
    ]


def test_a_job_may_have_more_gpus_than_one_claim_can():
    (run,) = replay([HistoryJob("a", 0, 10, 33_000)], Node(gpus=33)).runs
    assert len(run.held) == 33


def test_spreading_fragments_a_fleet_that_packing_does_not():
    jobs = [HistoryJob("a", 0, 10, 1000), HistoryJob("b", 0, 10, 1000), HistoryJob("big", 2, 5, 2000)]
    spread = replay(jobs, Node(gpus=2), Node(gpus=2))
    assert spread.samples == [
        (0, 2000, 0, 0, 0),
        (2, 2000, 1, 2000, 2000),
        (10, 2000, 0, 0, 0),
        (15, 0, 0, 0, 0),
    ]
    assert starts(replay(jobs, Node(gpus=2), Node(gpus=2), choice=NodeChoice.PACK))["big"] == 2


def test_a_free_gpu_that_no_waiting_job_accepts_is_not_fragmented():
    jobs = [HistoryJob(name, 0, 10, 1000, models=("T4",)) for name in "ab"]
    assert replay(jobs, Node("t4"), Node("p100")).samples[0] == (0, 1000, 1, 1000, 0)


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (HistoryJob("x", 0, 1, 3000), "It asks for 3 GPUs, and no node has more than 2"),
        (HistoryJob("x", 0, 1, 500, models=("H100",)), "It accepts only H100, and the fleet has p100, t4"),
        (
            HistoryJob("x", 0, 1, 2000, models=("P100",)),
            "It asks for 2 GPUs of P100, and no node has more than 1",
        ),
        (
            HistoryJob("x", 0, 1, 2000, 8500),
            "It asks for 8.5 CPUs, and no node with its GPUs has more than 4",
        ),
        (
            HistoryJob("x", 0, 1, 0, 8000, 16 * GIB),
            "It asks for 16Gi of memory, and no node that has enough CPUs has more than 8Gi",
        ),
    ],
)
def test_a_job_that_no_node_could_run_is_named_and_does_not_wait(job, cause):
    outcome = replay([job], Node("t4", 2, 4000, 32 * GIB), Node("p100", 1, 16000, 8 * GIB))
    assert [(it.name, problem.cause) for it, problem in outcome.unrunnable] == [("x", cause)]
    assert outcome.runs == outcome.samples == []


def test_periods_have_the_mean_and_the_peak_of_their_own_time():
    jobs = [HistoryJob("a", 0, 15, 1000), HistoryJob("b", 10, 2, 500), HistoryJob("c", 20, 10, 250)]
    found = periods(replay(jobs, Node(gpus=2)).samples, 3)
    assert [(it.start_ms, it.mean(it.in_use), it.in_use.peak) for it in found] == [
        (0, 1000, 1000),
        (10, 600, 1500),
        (20, 250, 250),
    ]
    assert peak_demand(jobs) == 1500


def test_a_percentile_is_a_wait_that_some_job_had():
    waits = WaitTimes([0, 0, 0, 0, 0, 1, 2, 3, 4, 90])
    assert [waits.percentile_ms(it) for it in (50, 90, 99)] == [0, 4, 90]
    assert (waits.waited, waits.mean_ms) == (5, 10)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("V100M16", "Tesla V100-SXM2-16GB", True),
        ("V100M32", "Tesla V100-SXM2-16GB", False),
        ("v100", "V100M32", True),
        ("a100_80g", "NVIDIA-A100-SXM4-80GB", True),
        ("H100", "NVIDIA H100 80GB HBM3", True),
        ("rtx4090", "NVIDIA GeForce RTX 4090", True),
        ("A10", "NVIDIA A100-SXM4-40GB", False),
        ("A10", "A10G", False),
        ("L4", "L40S", False),
        ("G2", "G3", False),
        ("M60", "Tesla M40", False),
    ],
)
def test_names_of_models(first, second, same):
    assert model_name(first).matches(model_name(second)) is same


def reference(jobs, nodes, choice):
    """Return each job's start and node. At every tick it tries every waiting job on every node."""
    waiting, running, found = sorted(jobs, key=lambda job: job.submit_ms), [], {}

    def free(number):
        held = [gpus for _, on, gpus, _ in running if on == number]
        return [1000 - sum(it.get(gpu, 0) for it in held) for gpu in range(nodes[number].gpus)]

    def gpus_for(job, number):
        node, others = nodes[number], [job, *(it for it, on, *_ in running if on == number)]
        if (
            sum(it.millicores for it in others) > node.cpu
            or sum(it.memory_bytes for it in others) > node.memory
        ):
            return None
        if job.milligpus and job.models and node.model not in job.models:
            return None
        each = job.milligpus if job.milligpus < 1000 and node.model != "p100" else 1000
        roomy = [gpu for gpu, left in enumerate(free(number)) if left >= each]
        return dict.fromkeys(roomy[: job.whole_gpus], each) if len(roomy) >= job.whole_gpus else None

    def rank(job, number):
        left, count = sum(free(number)), sum(on == number for _, on, *_ in running)
        order = (left, -count) if choice is NodeChoice.PACK else (-left / nodes[number].gpus, count)
        return 0 < job.milligpus < 1000 and nodes[number].model == "p100", order, number

    now = 0
    while running or any(job.submit_ms >= now for job in waiting):
        running[:] = [it for it in running if it[3] > now]
        for job in [job for job in waiting if job.submit_ms <= now]:
            if fitting := [number for number in range(len(nodes)) if gpus_for(job, number) is not None]:
                number = min(fitting, key=lambda number, job=job: rank(job, number))
                found[job.name] = now, f"n{number}"
                waiting.remove(job)
                if job.duration_ms:
                    running.append((job, number, gpus_for(job, number), now + job.duration_ms))
        now += 1
    return found


def random_case(seed):
    pick = random.Random(seed).choice
    kinds = ("t4", 1), ("t4", 2), ("p100", 1), ("v100", 4)
    nodes = [Node(*pick(kinds), pick([4000, 8000]), pick([8, 16]) * GIB) for _ in range(pick([1, 2, 3, 4]))]
    sizes, models = (
        [0, 250, 333, 334, 500, 750, 1000, 1000, 1500, 2000, 4000],
        [(), (), ("t4",), ("v100", "p100")],
    )
    jobs = [
        HistoryJob(
            str(number),
            pick(range(12)),
            pick(range(7)),
            pick(sizes),
            pick(range(0, 5000, 500)),
            pick(range(10)) * GIB,
            pick(models),
        )
        for number in range(30)
    ]
    return jobs, nodes, pick(list(NodeChoice))


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 1500), marks=pytest.mark.long)])
def test_random_histories_start_when_and_where_the_reference_says(seeds):
    waited = 0
    for seed in seeds:
        jobs, nodes, choice = random_case(seed)
        outcome, expected = replay(jobs, *nodes, choice=choice), reference(jobs, nodes, choice)
        assert {run.job.name: (run.start_ms, run.node) for run in outcome.runs} == expected, seed
        assert {job.name for job, _ in outcome.unrunnable} == {job.name for job in jobs} - expected.keys(), (
            seed
        )
        for sample in outcome.samples:
            now = [run for run in outcome.runs if run.start_ms <= sample.time_ms < run.end_ms]
            held = sum(
                (Counter({(run.node, gpu): it for gpu, it in run.held.items()}) for run in now), Counter()
            )
            assert max(held.values(), default=0) <= 1000, seed
            assert sample.in_use == sum(run.job.milligpus for run in now), seed
        waited += sum(run.wait_ms > 0 for run in outcome.runs)
    assert waited > 5 * len(seeds)


def test_a_long_queue_is_not_tried_job_by_job(monkeypatch):
    tries, find_place = [], ReplayFleet.find_place
    monkeypatch.setattr(ReplayFleet, "find_place", lambda *args: tries.append(1) or find_place(*args))
    jobs = [HistoryJob(str(n), 0, 1 + n % 7, 1000, 2100 + n * 37 % 1900) for n in range(300)]
    assert len(replay(jobs, Node(gpus=2, cpu=4000)).runs) == 300
    assert len(tries) <= 3 * 300
