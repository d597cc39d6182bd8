"""Builds the manifests of nodes and pods whose CPU, memory, affinity and spread matter."""

import json

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def node(name, allocatable=None, labels=None, **spec):
    metadata = {"name": name, "labels": {HOST: name, **(labels or {})}}
    status = {"capacity": allocatable, "allocatable": allocatable} if allocatable else {}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec, "status": status}


def container(name="main", requests=None, limits=None, **fields):
    resources = {"requests": requests or {}, "limits": limits or {}}
    return {"name": name, "image": "ubuntu", "resources": resources, **fields}


def pod(name, requests=None, limits=None, *, labels=None, namespace="default", **spec):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    spec = {"containers": [container("main", requests, limits)], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def deployment(name, replicas, *args, labels=None, **spec):
    labels = labels or {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod(name, *args, **spec)["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def term(app, key=HOST, **fields):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key, **fields}


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def spread(app, key=ZONE, **fields):
    return {**term(app, key), "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **fields}


def save(path, *bodies):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": bodies}))
    return path
