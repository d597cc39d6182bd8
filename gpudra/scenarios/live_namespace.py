"""A namespace of its own on a live cluster, and what a scenario can see there through the API and exec."""

import re
import time
import uuid
from collections.abc import Callable
from typing import TypeVar

from kubernetes.client.configuration import Configuration

from adapters.k8s.api import EVENT, NAMESPACE, NODE, Json, Kind, ref_of
from adapters.k8s.live import LiveApi
from adapters.k8s.pod_exec import run_in
from adapters.k8s.reports import read_report
from core.explain.wording import release_name
from core.problems import Code, Refusal
from core.releases import Release, release

T = TypeVar("T")

_POLL_SECONDS = 0.2


def usable_uuids(listing: str) -> list[str]:
    """Of `nvidia-smi -L`, which lists a partition's card too, though no process can use that."""
    cards = (re.findall(r"\(UUID: (\S+)\)", card) for card in re.split(r"(?m)^(?=GPU )", listing))
    return [uuid for uuids in cards for uuid in uuids[1:] or uuids]


class LiveNamespace:
    def __init__(self, credentials: Configuration, patience_seconds: float = 60) -> None:
        self.api = LiveApi(credentials)
        self.namespace = f"gpudra-test-{uuid.uuid4().hex[:8]}"
        self._credentials = credentials
        self._patience_seconds = patience_seconds

    def use_release(self, wanted: Release) -> None:
        if release(found := self.api.server_version())[:2] != wanted[:2]:
            cause = f"The scenario is for Kubernetes {release_name(wanted[:2])}, and the cluster is {found}"
            raise Refusal(Code.STEP_REFUSED, cause, "Run it embedded, or on a cluster of that release")

    def gpus_seen(self, pod: Json, container: str) -> list[str]:
        listing = run_in(self._credentials, ref_of(pod), container, ["nvidia-smi", "-L"])
        return usable_uuids(listing)

    def environment(self, pod: Json, container: str) -> dict[str, str]:
        lines = run_in(self._credentials, ref_of(pod), container, ["env"]).splitlines()
        return dict(line.split("=", 1) for line in lines if "=" in line)

    def ask_mps(self, pod: Json, container: str, command: str) -> str:
        argv = ["sh", "-c", 'echo "$1" | nvidia-cuda-mps-control', "-", command]
        return run_in(self._credentials, ref_of(pod), container, argv).strip()

    def product_names(self) -> dict[str, str]:
        reports = filter(None, map(read_report, self.api.find(NODE)))
        return {card.uuid or "": card.product_name or "" for report in reports for card in report.cards}

    def why_waiting(self, pod: Json) -> str:
        events = self.api.find(EVENT, ref_of(pod).namespace, {"involvedObject.uid": ref_of(pod).uid})
        return "\n".join(f"{event['reason']}: {event['message']}" for event in events)

    def eventually(self, check: Callable[[], T]) -> T:
        deadline = time.monotonic() + self._patience_seconds
        while True:
            try:
                return check()
            except (AssertionError, LookupError, Refusal) as error:
                for_good = isinstance(error, Refusal) and error.problem.code is Code.STEP_REFUSED
                if for_good or time.monotonic() >= deadline:
                    raise
            time.sleep(_POLL_SECONDS)

    def _create_namespace(self, labels: dict[str, str]) -> None:
        self.api.create(NAMESPACE, {"metadata": {"name": self.namespace, "labels": labels}})

    def _await_service_account(self, namespace: str = "") -> None:
        """No pod is admitted before it is there."""
        path = f"/api/v1/namespaces/{namespace or self.namespace}/serviceaccounts/default"
        self.eventually(lambda: self.api.call("GET", path))

    def _delete_all(self, kind: Kind, namespace: str) -> list[Json]:
        """Returns what was there."""
        found = self.api.find(kind, namespace)
        for body in found:
            if "deletionTimestamp" not in body["metadata"]:
                self.api.delete(kind, ref_of(body).name, namespace)
        return found
