"""Implements the `Cluster` of `gpudra.steps` on any world."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeVar

from adapters.k8s.api import CLAIM, NODE, POD, Json, dig, ref_of
from adapters.k8s.codecs.claims import allocated_devices, claims_used, pods_of
from adapters.k8s.codecs.node_annotations import read_report
from adapters.k8s.memory.workloads import is_terminating
from core.errors import Code, Refusal
from core.model.node_status import GpuReport, NamespacedName
from core.model.resource_slice import DRIVER_NAME, gpu_name_of
from gpudra.scenarios.manifests import apply
from gpudra.scenarios.workloads import Owners, last_applied
from gpudra.scenarios.world import World, condition, host_of, scenario_name
from gpudra.steps import Claim, Gpu, Node, Pod

T = TypeVar("T")


class WorldCluster:
    """Gives a user's steps plain values, and never an object of the world. `Cluster` has the contracts."""

    def __init__(self, world: World, feature_directory: Path) -> None:
        self._world = world
        self._feature_directory = feature_directory

    def pods(self) -> tuple[Pod, ...]:
        return self._world.eventually(lambda: _Reading(self._world).pods())

    def claims(self) -> tuple[Claim, ...]:
        return self._world.eventually(lambda: _Reading(self._world).claims())

    def nodes(self) -> tuple[Node, ...]:
        return self._world.eventually(lambda: _Reading(self._world).nodes())

    def apply(self, *manifests: str | Path | Mapping[str, Any]) -> None:
        if name := next((it for it in manifests if isinstance(it, str) and _is_file_name(it)), None):
            raise TypeError(f"apply takes a str for YAML; write Path({name!r}) for a file")
        sources = (self._feature_directory / it if isinstance(it, Path) else it for it in manifests)
        apply(self._world, *sources)

    def delete(self, kind: str, name: str) -> None:
        if known := {POD.name: POD, CLAIM.name: CLAIM}.get(kind):
            self._world.delete(known, name)
            return
        manifest = last_applied(self._world).get((kind, name))
        assert manifest, f"the scenario has applied no {kind} {name}"
        self._world.delete_applied(manifest)

    def inject_xid(self, gpu: Gpu, xid: int) -> None:
        host_of(self._world, gpu.node).machine.xid(str(gpu.index), xid)

    def eventually(self, check: Callable[[], T]) -> T:
        def checked() -> T:
            result = check()
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError("a check cannot be async")
            assert result is None or result, f"the check returned {result!r}"
            return result

        return self._world.eventually(checked)


class _Reading:
    """Reads each kind from the API server at most once."""

    def __init__(self, world: World) -> None:
        self._world = world

    def pods(self) -> tuple[Pod, ...]:
        bodies, owners = self._world.api.find(POD, self._world.namespace), Owners(self._world)
        return tuple(self._pod(body, owners) for body in _by_name(bodies) if not is_terminating(body))

    def claims(self) -> tuple[Claim, ...]:
        return tuple(map(self._claim, self._claims.values()))

    def nodes(self) -> tuple[Node, ...]:
        names = [host.name for host in self._world.hosts] or self._nodes
        return tuple(sorted(map(self._node, names), key=lambda node: node.name))

    @cached_property
    def _nodes(self) -> dict[str, Json]:
        return {ref_of(body).name: body for body in self._world.api.find(NODE)}

    @cached_property
    def _reports(self) -> dict[str, tuple[GpuReport, ...]]:
        return {name: report.gpus for name, body in self._nodes.items() if (report := read_report(body))}

    @cached_property
    def _claims(self) -> dict[str, Json]:
        try:
            return {
                ref_of(it).name: it for it in _by_name(self._world.api.find(CLAIM, self._world.namespace))
            }
        except Refusal as error:
            if error.problem.code is not Code.DRA_NOT_SERVED:
                raise
            return {}

    def _pod(self, body: Json, owners: Owners) -> Pod:
        node, phase = body["spec"].get("nodeName"), dig(body, "status", "phase") or "Pending"
        claims = [self._claims[name] for name in claims_used(body) if name in self._claims]
        held = [*(gpu for claim in claims for gpu in self._allocated(claim)), *self._granted(body)]
        return Pod(
            name=ref_of(body).name,
            labels=_labels(body),
            owner=owners.of(body),
            phase=phase,
            ready=condition(body, "Ready") == "True",
            node=scenario_name(self._world, node) if node else None,
            gpus=_each_once(held) if node and phase not in ("Succeeded", "Failed") else (),
        )

    def _claim(self, body: Json) -> Claim:
        return Claim(
            name=ref_of(body).name,
            labels=_labels(body),
            allocated=dig(body, "status", "allocation") is not None,
            gpus=_each_once(self._allocated(body)),
            pods=tuple(sorted(pod.name for pod in pods_of(body))),
        )

    def _node(self, name: str) -> Node:
        gpus = _each_once(self._gpu(name, it) for it in self._reports.get(name, ()))
        return Node(name=scenario_name(self._world, name), labels=_labels(self._nodes[name]), gpus=gpus)

    def _allocated(self, claim: Json) -> Iterator[Gpu]:
        """Yield the GPUs of a claim's devices. A pool has the name of its node."""
        for device in allocated_devices(claim):
            if device.driver == DRIVER_NAME and not device.admin_access:
                reports = {it.name: it for it in self._reports.get(device.pool, ())}
                report = reports.get(gpu_name_of(device.device))
                # Leaving the GPU out would let a check of an upper bound pass.
                assert report, f"no agent reports {device.device} of {device.pool}, which a claim holds"
                yield self._gpu(device.pool, report)

    def _granted(self, pod: Json) -> Iterator[Gpu]:
        """Yield the GPUs that a pod has through the device-plugin API."""
        node, name = pod["spec"].get("nodeName", ""), NamespacedName.of(ref_of(pod))
        for report in self._reports.get(node, ()):
            if name in report.pods or any(name in partition.pods for partition in report.partitions):
                yield self._gpu(node, report)

    def _gpu(self, node: str, report: GpuReport) -> Gpu:
        return Gpu(
            node=scenario_name(self._world, node),
            index=report.index,
            product=report.product_name,
            memory_bytes=report.memory_bytes,
            problem=str(report.problem.code) if report.problem else None,
        )


def _is_file_name(text: str) -> bool:
    """YAML that holds a manifest or a comment has one of these signs."""
    return ":" not in text and "#" not in text


def _by_name(bodies: Iterable[Json]) -> list[Json]:
    return sorted(bodies, key=lambda body: ref_of(body).name)


def _labels(body: Json) -> Mapping[str, str]:
    return MappingProxyType(dict(body["metadata"].get("labels") or {}))


def _each_once(gpus: Iterable[Gpu]) -> tuple[Gpu, ...]:
    return tuple(sorted(set(gpus), key=lambda gpu: (gpu.node, gpu.index)))
