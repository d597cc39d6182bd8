"""Works out the pods of a JobSet, which Kubeflow Trainer also makes."""

from collections.abc import Sequence

from adapters.k8s.operators.fields import Field, last_given
from adapters.k8s.operators.templates import Template, pod_template
from adapters.k8s.operators.workload import Member, Owner, PodSet, Workload, unmodelled

PREFIX = "jobset.sigs.k8s.io"
_EXCLUSIVE = f"alpha.{PREFIX}/exclusive-topology"


def job_set(owner: Owner) -> Workload:
    jobs = owner.spec["replicatedJobs"].required().items()
    pod_sets = [
        replicated(owner.name, owner.annotations, job, job_template(job), job_count(job), parallelism(job))
        for job in jobs
    ]
    return Workload(
        pod_sets,
        suspended=owner.spec["suspend"].is_true(),
        notes=stage_notes(jobs),
        ignored=[
            *unmodelled(owner.spec, "volumeClaimPolicies"),
            *unmodelled(owner.annotations, f"alpha.{PREFIX}/node-selector"),
        ],
    )


def job_template(job: Field) -> Template:
    return pod_template(job["template"]["spec"]["template"])


def job_count(job: Field) -> int:
    return job["replicas"].count(1)


def parallelism(job: Field) -> int:
    spec = job["template"]["spec"]
    wanted = spec["parallelism"].count(1)
    return min(wanted, spec["completions"].count(wanted))


def replicated(
    owner: str, annotations: Field, job: Field, template: Template, jobs: int, size: int
) -> PodSet:
    """Return the pods of a replicated job: `jobs` Jobs that each run `size` pods."""
    name, group = job["name"].required().text(), job["groupName"].text("default")
    topology = last_given(
        annotations[_EXCLUSIVE], job["template"]["metadata"]["annotations"][_EXCLUSIVE]
    ).text()

    def member(position: int) -> Member:
        job_index, index = divmod(position, size or 1)
        job_name = f"{owner}-{name}-{job_index}"
        labels = {
            f"{PREFIX}/jobset-name": owner,
            f"{PREFIX}/replicatedjob-name": name,
            f"{PREFIX}/group-name": group,
            f"{PREFIX}/job-index": str(job_index),
            f"{PREFIX}/job-key": job_name,
            "batch.kubernetes.io/job-completion-index": str(index),
            "batch.kubernetes.io/job-name": job_name,
            "job-name": job_name,
        }
        return Member(
            f"{job_name}-{index}", labels, exclusive={f"{PREFIX}/job-key": topology} if topology else {}
        )

    return PodSet(template, jobs * size, member)


def stage_notes(jobs: Sequence[Field]) -> list[str]:
    waits = any(it["status"].text() == "Complete" for job in jobs for it in job["dependsOn"].items())
    return ["has jobs that wait for others to complete, but all are placed at once"] if waits else []
