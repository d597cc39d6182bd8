"""Works out the pods of Volcano's Job and CronJob."""

from dataclasses import replace

from adapters.k8s.operators.fields import Field
from adapters.k8s.operators.templates import pod_template
from adapters.k8s.operators.workload import Member, Owner, PodSet, Workload, unmodelled


def volcano_job(owner: Owner) -> Workload:
    return _job(owner.name, owner.spec)


def volcano_cron_job(owner: Owner) -> Workload:
    job = _job(owner.name, owner.spec["jobTemplate"]["spec"].required())
    return replace(job, suspended=owner.spec["suspend"].is_true())


def _job(name: str, spec: Field) -> Workload:
    tasks = spec["tasks"].required().items()
    pod_sets = [_task(name, spec, task, task["name"].text(f"default{at}")) for at, task in enumerate(tasks)]
    minimum = spec["minAvailable"].count(0) or sum(map(_fewest, tasks))
    if minimum > (total := sum(it.count for it in pod_sets)):
        raise spec["minAvailable"].refusal(f"is more than the {total} replicas of its tasks")
    of_tasks = (it for task in tasks for it in unmodelled(task, "minAvailable", "partitionPolicy"))
    return Workload(
        pod_sets,
        is_gang=any(it.template.spec["schedulerName"] != "default-scheduler" for it in pod_sets),
        gang_minimum=minimum,
        ignored=[*unmodelled(spec, "queue", "networkTopology", "volumes"), *dict.fromkeys(of_tasks)],
    )


def _fewest(task: Field) -> int:
    partitions = task["partitionPolicy"]
    in_partitions = partitions["minPartitions"].count(0) * partitions["partitionSize"].count(0)
    return task["minAvailable"].count(in_partitions or task["replicas"].count(0))


def _task(job: str, spec: Field, task: Field, name: str) -> PodSet:
    template = pod_template(task["template"])
    labels = {
        "volcano.sh/job-name": job,
        "volcano.sh/task-spec": name,
        "volcano.sh/queue-name": spec["queue"].text("default"),
    }
    defaults = {
        "schedulerName": spec["schedulerName"].text("volcano"),
        "priorityClassName": spec["priorityClassName"].text() or None,
    }
    inherited = {field: value for field, value in defaults.items() if not template.spec.get(field)}
    return PodSet(
        template.with_labels(labels).with_values({"spec": inherited}),
        task["replicas"].count(0),
        lambda index: Member(f"{job}-{name}-{index}", {"volcano.sh/task-index": str(index)}),
    )
