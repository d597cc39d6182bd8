"""Builds the manifests of operators' kinds, in the shape of their projects' examples."""

import yaml

GPU = "nvidia.com/gpu"
QUEUED = {"kueue.x-k8s.io/queue-name": "team-a"}


def manifest(api_version, kind, spec, name="w", **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def limits(gpus):
    return {"limits": {GPU: gpus}} if gpus else {}


def pod_spec(gpus=0, container="main", **more):
    return {"containers": [{"name": container, "image": "x", "resources": limits(gpus)}], **more}


def template(gpus=0, container="main", **more):
    return {"spec": pod_spec(gpus, container, **more)}


def ray_spec(*groups, **more):
    workers = [{"groupName": f"g{at}", "template": template(2), **it} for at, it in enumerate(groups)]
    return {"headGroupSpec": {"template": template()}, "workerGroupSpecs": workers, **more}


def ray_cluster(*groups, labels=None, **more):
    return manifest("ray.io/v1", "RayCluster", ray_spec(*groups, **more), labels=labels)


def leader_worker_set(replicas, size, leader=None, **metadata):
    templates = {"size": size, "leaderTemplate": leader, "workerTemplate": template(2)}
    spec = {"replicas": replicas, "leaderWorkerTemplate": templates}
    return manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec, **metadata)


def job(parallelism, gpus=1, labels=None, **more):
    spec = {"parallelism": parallelism, "template": template(gpus, restartPolicy="Never"), **more}
    return manifest("batch/v1", "Job", spec, labels=labels)


def deployment(gpus=1, **more):
    pod = {"metadata": {"labels": {"app": "w"}}, **template(gpus)}
    return manifest(
        "apps/v1", "Deployment", {"selector": {"matchLabels": {"app": "w"}}, "template": pod, **more}
    )


def as_yaml(*manifests):
    return yaml.safe_dump_all(manifests, sort_keys=False)


def line_of(text, words):
    return next(number for number, line in enumerate(text.splitlines(), 1) if words in line)
