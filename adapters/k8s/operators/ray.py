"""Works out the pods of KubeRay's RayCluster, RayJob, RayCronJob and RayService."""

from dataclasses import replace

from adapters.k8s.memory.validation.schema import LARGEST_COUNT
from adapters.k8s.operators.fields import Field
from adapters.k8s.operators.kueue import queue_of
from adapters.k8s.operators.templates import Template, pod_template
from adapters.k8s.operators.workload import Member, Owner, PodSet, Workload, replicas

_SUBMITTER = "ray-job-submitter"
_SUBMITTER_RESOURCES = {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": 1, "memory": "1Gi"}}
_AUTOSCALER_AMOUNTS = {"cpu": "500m", "memory": "512Mi"}
_GANG_LABELS = ("ray.io/gang-scheduling-enabled", "ray.io/scheduler-name", "volcano.sh/queue-name")


def ray_cluster(owner: Owner) -> Workload:
    return _cluster(owner, owner.spec)


def ray_service(owner: Owner) -> Workload:
    return _suspended_by(owner.spec, _cluster(owner, owner.spec["rayClusterConfig"].required()))


def ray_job(owner: Owner) -> Workload:
    return _job(owner, owner.spec)


def ray_cron_job(owner: Owner) -> Workload:
    return _suspended_by(owner.spec, _job(owner, owner.spec["jobTemplate"].required()))


def _job(owner: Owner, spec: Field) -> Workload:
    mode = spec["submissionMode"].text("K8sJobMode")
    submitter = Template().with_container(_SUBMITTER, resources=_SUBMITTER_RESOURCES)
    if spec["clusterSelector"].fields():
        cluster = Workload((), notes=["runs on a RayCluster that it selects, and so starts none of its own"])
    else:
        sidecar = submitter if mode == "SidecarMode" else Template()
        cluster = _cluster(owner, spec["rayClusterSpec"].required(), sidecar)
    if mode == "K8sJobMode":
        own = spec["submitterPodTemplate"]
        submitters = replicas(pod_template(own) if own else submitter, 1, owner.name)
        cluster = replace(cluster, pod_sets=[*cluster.pod_sets, submitters])
    return _suspended_by(spec, cluster)


def _suspended_by(spec: Field, workload: Workload) -> Workload:
    return replace(workload, suspended=workload.suspended or spec["suspend"].is_true())


def _cluster(owner: Owner, spec: Field, sidecar: Template | None = None) -> Workload:
    groups = spec["workerGroupSpecs"].items()
    heads = [_head(owner.name, spec, sidecar or Template())] if spec["headGroupSpec"] or not groups else []
    # The workers above an autoscaler's minimum are not waited for.
    is_elastic = spec["enableInTreeAutoscaling"].is_true() and not queue_of(owner.root)
    fewest = len(heads) + sum(_pods(group, group["minReplicas"].count(0)) for group in groups)
    return Workload(
        [*heads, *(_workers(owner.name, group) for group in groups)],
        suspended=spec["suspend"].is_true(),
        is_gang=any(owner.labels[label] for label in _GANG_LABELS),
        gang_minimum=fewest if is_elastic else None,
    )


def _head(cluster: str, spec: Field, sidecar: Template) -> PodSet:
    template = _template(cluster, spec["headGroupSpec"].required(), "head", "headgroup")
    if spec["enableInTreeAutoscaling"].is_true():
        if resources := spec["autoscalerOptions"]["resources"]:
            template = template.with_resources("autoscaler", resources)
        else:
            template = template.with_amounts("autoscaler", _AUTOSCALER_AMOUNTS)
    return PodSet(template.with_values(sidecar.data), 1, lambda _: Member(f"{cluster}-head"))


def _workers(cluster: str, group: Field) -> PodSet:
    name, hosts = group["groupName"].required().text(), group["numOfHosts"].count(1) or 1
    least, most = group["minReplicas"].count(0), group["maxReplicas"].count(LARGEST_COUNT)
    if least > most:
        raise group["minReplicas"].refusal(f"is more than maxReplicas, which is {most}")

    def member(index: int) -> Member:
        replica, host = divmod(index, hosts)
        labels = {"ray.io/worker-group-replica-index": str(replica)}
        if hosts > 1:
            labels["ray.io/worker-group-replica-name"] = f"{name}-{replica}"
            labels["ray.io/replica-host-index"] = str(host)
        return Member(f"{cluster}-{name}-worker-{index}".lower(), labels)

    wanted = min(max(group["replicas"].count(0), least), most)
    return PodSet(_template(cluster, group, "worker", name), _pods(group, wanted), member)


def _pods(group: Field, wanted: int) -> int:
    return 0 if group["suspend"].is_true() else wanted * (group["numOfHosts"].count(1) or 1)


def _template(cluster: str, group: Field, node_type: str, group_name: str) -> Template:
    own = pod_template(group["template"]).with_metadata(group)
    defaults = {
        "ray.io/is-ray-node": "yes",
        "ray.io/identifier": f"{cluster}-{node_type}",
        "app.kubernetes.io/name": "kuberay",
        "app.kubernetes.io/created-by": "kuberay-operator",
    }
    fixed = {"ray.io/cluster": cluster, "ray.io/node-type": node_type, "ray.io/group": group_name}
    return own.with_labels(defaults | own.labels | fixed)
