"""Builds the claims that operators make for their pods."""

from collections.abc import Sequence

from adapters.k8s.api import CLAIM_TEMPLATE, DRA_GROUP, Json
from adapters.k8s.operators.templates import Template


def device_request(name: str, device_class: str, count: int, expressions: Sequence[str]) -> Json:
    exactly: Json = {"deviceClassName": device_class, "count": count}
    if expressions:
        exactly["selectors"] = [{"cel": {"expression": expression}} for expression in expressions]
    return {"name": name, "exactly": exactly}


def claim_template(name: str, requests: Sequence[Json]) -> Json:
    return {
        "apiVersion": f"{DRA_GROUP}/v1",
        "kind": CLAIM_TEMPLATE.name,
        "metadata": {"name": name},
        "spec": {"spec": {"devices": {"requests": list(requests)}}},
    }


def with_claim(template: Template, container: str, claim: Json, requests: Sequence[str] = ()) -> Template:
    """Add an entry of `resourceClaims`. The container gets these of its requests, or all."""
    uses = [{"name": claim["name"], "request": request} for request in requests] or [{"name": claim["name"]}]
    claiming = template.with_values({"spec": {"resourceClaims": [claim]}})
    return claiming.with_container(container, resources={"claims": uses})
