"""Works out the pods of Kubeflow's jobs that have replica specs, such as PyTorchJob and MPIJob."""

from adapters.k8s.memory.validation.schema import LARGEST_COUNT
from adapters.k8s.operators.fields import Field
from adapters.k8s.operators.templates import pod_template
from adapters.k8s.operators.workload import Member, Owner, PodSet, Workload, unmodelled

PREFIX = "training.kubeflow.org"
_MASTERS = ("master", "chief", "launcher")


def training_job(specs_field: str, owner: Owner) -> Workload:
    specs = owner.spec[specs_field].required().fields()
    pod_sets = [_replicas(owner, role.lower(), spec) for role, spec in specs.items()]
    run_policy = owner.spec["runPolicy"]
    policy = run_policy["schedulingPolicy"]
    return Workload(
        pod_sets,
        suspended=run_policy["suspend"].is_true(),
        is_gang=bool(policy) or any(it.has_gang_scheduler for it in pod_sets),
        gang_minimum=policy["minAvailable"].count(0) if policy["minAvailable"] else None,
        ignored=unmodelled(policy, "queue", "minResources", "priorityClass"),
    )


def _replicas(owner: Owner, role: str, spec: Field) -> PodSet:
    body = owner.root.value
    is_mpi = body["kind"] == "MPIJob"
    has_own_operator = is_mpi and "/v2" in body["apiVersion"]
    labels = {
        f"{PREFIX}/job-name": owner.name,
        f"{PREFIX}/replica-type": role,
        f"{PREFIX}/operator-name": "mpi-operator"
        if has_own_operator
        else f"{body['kind'].lower()}-controller",
    }
    if has_own_operator or role in _MASTERS:
        labels[f"{PREFIX}/job-role"] = role if has_own_operator else "master"

    def member(index: int) -> Member:
        if is_mpi and role == "launcher":
            return Member(f"{owner.name}-launcher")
        return Member(f"{owner.name}-{role}-{index}", {f"{PREFIX}/replica-index": str(index)})

    count = spec["replicas"].count(0 if is_mpi and role == "worker" else 1)
    # The operator makes an autoscaler for the workers of an elastic job that has metrics.
    if role == "worker" and (elastic := owner.spec["elasticPolicy"])["metrics"] and count:
        count = min(max(count, elastic["minReplicas"].count(0)), elastic["maxReplicas"].count(LARGEST_COUNT))
    return PodSet(pod_template(spec["template"]).with_labels(labels), count, member)
