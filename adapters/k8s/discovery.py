"""Finds the version in which a real API server serves each kind of DRA's group."""

from collections.abc import Callable
from contextlib import suppress

from adapters.k8s.api import DRA_GROUP, DRA_VERSIONS, TAINT_RULE, Api, Json, Kind, NotFound
from core.problems import Code, Refusal

_GROUP_PATH = f"/apis/{DRA_GROUP}"
_TAINT_RULE_VERSIONS = ("v1", "v1beta2", "v1alpha3")


def served_version(api: Api, kind: Kind) -> str | None:
    """Return the kind's apiVersion, or None if the cluster does not serve it."""
    try:
        return api.version_of(kind)
    except Refusal as error:
        if error.problem.code is not Code.DRA_NOT_SERVED:
            raise
        return None


class Discovery:
    """Remembers a version that it found. A kind that is not served is asked about again each time."""

    def __init__(self, address: str, read: Callable[[str], Json]) -> None:
        self._address = address
        self._read = read
        self._shared_version: str | None = None
        self._rule_version: str | None = None

    def version_of(self, kind: Kind) -> str:
        """Return a version such as v1beta2, or raise a Refusal with the code DraNotServed."""
        if kind == TAINT_RULE:
            self._rule_version = version = self._rule_version or self._find_rule_version()
        else:
            self._shared_version = version = self._shared_version or self._find_shared_version()
        return version

    def forget(self, missing_path: str) -> None:
        """Forget the version in a path that the server does not know, as an upgrade may have retired it."""
        match missing_path.partition("?")[0].split("/")[2:]:
            case [group, _, plural, *_] if group == DRA_GROUP and plural == TAINT_RULE.plural:
                self._rule_version = None
            case [group, _, _, *_] if group == DRA_GROUP:
                self._shared_version = None

    def _find_shared_version(self) -> str:
        if served := self._served(DRA_VERSIONS):
            return served[0]
        raise Refusal(
            Code.DRA_NOT_SERVED,
            f"The cluster at {self._address} serves none of {DRA_GROUP} {', '.join(DRA_VERSIONS)}",
            "Use Kubernetes 1.34 or newer, or enable DynamicResourceAllocation and its API on 1.32 or 1.33",
        )

    def _find_rule_version(self) -> str:
        for version in self._served(_TAINT_RULE_VERSIONS):
            with suppress(NotFound):
                resources = self._read(f"{_GROUP_PATH}/{version}").get("resources") or ()
                if any(resource["name"] == TAINT_RULE.plural for resource in resources):
                    return version
        raise Refusal(
            Code.DRA_NOT_SERVED,
            f"The cluster at {self._address} does not serve DeviceTaintRules",
            "Use Kubernetes 1.37 or newer, or enable their feature gates and their API on 1.33 to 1.36",
        )

    def _served(self, wanted: tuple[str, ...]) -> list[str]:
        served = []
        with suppress(NotFound):
            served = [version["version"] for version in self._read(_GROUP_PATH)["versions"]]
        return [version for version in wanted if version in served]
