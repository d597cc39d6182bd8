"""Works out the pods of a LeaderWorkerSet, which KServe and the NIM Operator also make."""

from collections.abc import Callable
from dataclasses import replace

from adapters.k8s.operators.templates import Template, pod_template
from adapters.k8s.operators.workload import Member, Owner, PodSet, Workload

PREFIX = "leaderworkerset.sigs.k8s.io"

Refine = Callable[[Member, int], Member]
"""This is given each member, with its index in its group."""


def leader_worker_set(owner: Owner) -> Workload:
    templates = owner.spec["leaderWorkerTemplate"].required()
    worker = pod_template(templates["workerTemplate"])
    leader = pod_template(templates["leaderTemplate"]) if templates["leaderTemplate"] else worker
    count, size = owner.spec["replicas"].count(1), templates["size"].count(1, least=1)
    pod_sets = groups(owner.name, leader, worker, count, size, _placement(owner, size))
    # Workers that wait for their leader cannot be in a gang with it.
    start_together = owner.spec["startupPolicy"].text() != "LeaderReady"
    return Workload(pod_sets, is_gang=start_together and pod_sets[0].has_gang_scheduler)


def groups(
    name: str, leader: Template, worker: Template, count: int, size: int, refine: Refine | None = None
) -> list[PodSet]:
    """Return the leaders and the workers of `count` groups, each of `size` pods with its leader."""

    def member(group: int, index: int) -> Member:
        leaders_name = f"{name}-{group}"
        labels = {
            f"{PREFIX}/name": name,
            f"{PREFIX}/group-index": str(group),
            f"{PREFIX}/group-key": leaders_name,
            f"{PREFIX}/worker-index": str(index),
        }
        plain = Member(f"{leaders_name}-{index}" if index else leaders_name, labels, gang=leaders_name)
        return refine(plain, index) if refine else plain

    leaders = PodSet(leader, count, lambda group: member(group, 0))
    if size == 1:
        return [leaders, replace(leaders, template=worker, count=0, is_unused=True)]
    workers = size - 1
    return [leaders, PodSet(worker, count * workers, lambda at: member(at // workers, at % workers + 1))]


def _placement(owner: Owner, size: int) -> Refine:
    """Return what adds the subgroups, and the exclusive topologies that the annotations ask for."""
    policy = owner.spec["leaderWorkerTemplate"]["subGroupPolicy"]
    subgroup_size = policy["subGroupSize"].count(0, least=1)
    excludes_leader = policy["subGroupPolicyType"].text() == "LeaderExcluded"
    topologies = {
        f"{PREFIX}/group-key": owner.annotations[f"{PREFIX}/exclusive-topology"].text(),
        f"{PREFIX}/subgroup-key": owner.annotations[f"{PREFIX}/subgroup-exclusive-topology"].text(),
    }

    def refine(member: Member, index: int) -> Member:
        labels = dict(member.labels)
        if subgroup_size and (index or not excludes_leader):
            # If the size does not divide, the leader is the first subgroup's extra pod.
            subgroup = max(index - bool(size % subgroup_size), 0) // subgroup_size
            labels[f"{PREFIX}/subgroup-index"] = str(subgroup)
            labels[f"{PREFIX}/subgroup-key"] = f"{member.gang}-{subgroup}"
        exclusive = {label: key for label, key in topologies.items() if key and label in labels}
        return replace(member, labels=labels, exclusive=exclusive)

    return refine
