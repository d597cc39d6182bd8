"""Encodes and decodes the JSON that gpudra's programs keep in a Node's annotations.

The agent keeps its report in one, and the controller its evictions and the failed GPUs in two more.
"""

import json
from collections.abc import Sequence
from itertools import starmap
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from adapters.k8s.api import Json, dig
from adapters.k8s.codecs.health_overrides import OVERRIDE_PREFIXES
from core.errors import Code, Problem
from core.model.claim import ObjectRef
from core.model.config import ServingApi
from core.model.eviction import RESUME_ANNOTATION, FailureState, GpuFailure, NodeRecord
from core.model.mig_config import LayoutState
from core.model.node_status import (
    ConfigReport,
    GpuReport,
    LayoutReport,
    NamespacedName,
    NodeReport,
    PartitionReport,
    ProfileReport,
    Readiness,
    RuntimeReport,
)
from core.model.repair import Intervention, PodEviction, RepairReport, RepairStep

REPORT_ANNOTATION = "gpudra.dev/status"
EVICTIONS_ANNOTATION = "gpudra.dev/evictions"
FAILURES_ANNOTATION = "gpudra.dev/failed-gpus"
RECORD_ANNOTATIONS = EVICTIONS_ANNOTATION, FAILURES_ANNOTATION, RESUME_ANNOTATION
_CONFIG_ANNOTATION = "gpudra.dev/config"
_UNREADABLE = ValueError, TypeError, KeyError, OverflowError, RecursionError


def report_annotations(report: NodeReport | None) -> dict[str, str | None]:
    """Return the whole report for programs, and a summary of the config for `kubectl describe node`."""
    config = report.config if report else ConfigReport()
    summary = f"{config.effective_name or 'built-in defaults'} ({config.outcome})" if config.outcome else None
    return {REPORT_ANNOTATION: encode_report(report) if report else None, _CONFIG_ANNOTATION: summary}


def encode_report(report: NodeReport) -> str:
    return json.dumps(_Report.of(report).model_dump(by_alias=True), separators=(",", ":"))


class DecodedReport(str):
    """The text of a report, which carries what it decodes to. Only an API server in memory can hold one."""

    report: NodeReport


def read_report(node: Json) -> NodeReport | None:
    """Return the agent's report, or None if the Node has none that can be read."""
    if isinstance(text := dig(node, "metadata", "annotations", REPORT_ANNOTATION), DecodedReport):
        return text.report
    try:
        document = json.loads(text)
        return _Report.model_validate(document, by_name=False).to_report()
    except _UNREADABLE:
        return None


def encode_evictions(evictions: Sequence[PodEviction]) -> str | None:
    """Return the value of the controller's annotation, or None if it has nothing to say of the node."""
    document = {"pods": [_Eviction.of(it).model_dump(by_alias=True) for it in evictions]}
    return json.dumps(document, separators=(",", ":")) if evictions else None


def read_evictions(node: Json) -> tuple[PodEviction, ...]:
    """Return the controller's answers, of which there are none if they cannot be read."""
    try:
        pods = json.loads(dig(node, "metadata", "annotations", EVICTIONS_ANNOTATION))["pods"]
        return tuple(_Eviction.model_validate(it, by_name=False).to_eviction() for it in pods)
    except _UNREADABLE:
        return ()


def record_annotations(record: NodeRecord) -> dict[str, str | None]:
    """Return the controller's annotations, with None for each that has nothing to say."""
    gpus = {gpu: _Failure.of(it).model_dump(by_alias=True) for gpu, it in sorted(record.failures.items())}
    return {
        EVICTIONS_ANNOTATION: encode_evictions(record.evictions),
        FAILURES_ANNOTATION: json.dumps({"gpus": gpus}, separators=(",", ":")) if gpus else None,
        RESUME_ANNOTATION: "true" if record.resume else None,
    }


def read_record(node: Json) -> NodeRecord:
    value = dig(node, "metadata", "annotations", RESUME_ANNOTATION)
    resume = value is not None and value.strip().lower() != "false"
    return NodeRecord(read_evictions(node), _read_failures(node), resume)


def _read_failures(node: Json) -> dict[str, GpuFailure]:
    try:
        gpus = dict(json.loads(dig(node, "metadata", "annotations", FAILURES_ANNOTATION))["gpus"])
        return {str(gpu): _Failure.model_validate(it, by_name=False).to_failure() for gpu, it in gpus.items()}
    except _UNREADABLE:
        return {}


def is_own_annotation(key: str) -> bool:
    """Return whether a program or a command of gpudra writes this annotation of a Node."""
    whole_keys = REPORT_ANNOTATION, _CONFIG_ANNOTATION, *RECORD_ANNOTATIONS
    return key in whole_keys or key.startswith(OVERRIDE_PREFIXES)


def _key(name: str) -> object:
    """Return the metadata that stores a field under this JSON key, whatever the field is called."""
    return Field(alias=name)


def _clamp_memory_slices(value: Any) -> int:
    """Limit the number to what a GPU can have, since a reader draws each memory slice."""
    return min(max(int(value), 0), 64)


def _known_intervention(value: Any) -> Intervention | None:
    """Take what only a newer release knows for the need of a person."""
    return next((it for it in Intervention if it == value), Intervention.PERSON) if value else None


# A value of another type is converted, so that it does not hide the rest of a node's report.
_Text = Annotated[str, BeforeValidator(str)]
_Number = Annotated[int, BeforeValidator(int)]
_Flag = Annotated[bool, BeforeValidator(bool)]
_MemorySlices = Annotated[int, BeforeValidator(_clamp_memory_slices)]
_NONE_IF_EMPTY = BeforeValidator(lambda value: value or None)
_Profile = Annotated[tuple[_Text, _Number, _MemorySlices, _Number], BeforeValidator(lambda items: items[:4])]
"""A profile is stored as its name, ID, memory slices and bytes. A newer release may add more."""


class _Model(BaseModel):
    model_config = ConfigDict(validate_by_name=True, defer_build=True)


class _Problem(_Model):
    code: Annotated[_Text, _key("code")]
    cause: Annotated[_Text, _key("cause")]
    remedy: Annotated[_Text, _key("remedy")]

    @classmethod
    def of(cls, problem: Problem) -> Self:
        return cls(code=problem.code, cause=problem.cause, remedy=problem.remedy)

    def to_problem(self) -> Problem:
        try:
            return Problem(Code(self.code), self.cause, self.remedy)
        except ValueError:
            return Problem(Code.FROM_NEWER_AGENT, f"{self.code}: {self.cause}", self.remedy)


class _Partition(_Model):
    name: Annotated[_Text, _key("name")]
    profile: Annotated[_Text, _key("profile")]
    memory_slices: Annotated[tuple[_MemorySlices, _MemorySlices], _key("slices")]
    uuid: Annotated[_Text, _key("uuid")]
    resource: Annotated[_Text | None, _key("resource")]
    replicas: Annotated[_Number, _key("replicas")]
    sharing: Annotated[_Text | None, _key("sharing")]
    pods: Annotated[tuple[_Text, ...], _key("pods")]
    problem: Annotated[_Problem | None, _NONE_IF_EMPTY, _key("problem")]

    @classmethod
    def of(cls, partition: PartitionReport) -> Self:
        return cls(
            name=partition.name,
            profile=partition.profile,
            memory_slices=(partition.memory_slices.start, partition.memory_slices.stop),
            uuid=partition.uuid,
            resource=partition.resource,
            replicas=partition.replicas,
            sharing=partition.sharing,
            pods=tuple(map(str, partition.pods)),
            problem=_Problem.of(partition.problem) if partition.problem else None,
        )

    def to_report(self) -> PartitionReport:
        return PartitionReport(
            name=self.name,
            profile=self.profile,
            memory_slices=range(*self.memory_slices),
            uuid=self.uuid,
            resource=self.resource,
            replicas=self.replicas,
            sharing=self.sharing,
            pods=tuple(map(NamespacedName.parse, self.pods)),
            problem=self.problem.to_problem() if self.problem else None,
        )


class _Pod(_Model):
    namespace: Annotated[_Text, _key("namespace")]
    name: Annotated[_Text, _key("name")]
    uid: Annotated[_Text, _key("uid")]

    @classmethod
    def of(cls, pod: ObjectRef) -> Self:
        return cls(namespace=pod.namespace, name=pod.name, uid=pod.uid)

    def to_ref(self) -> ObjectRef:
        return ObjectRef(self.namespace, self.name, self.uid)


class _Eviction(_Model):
    pod: Annotated[_Pod, _key("pod")]
    gpu: Annotated[_Text, _key("gpu")]
    outcome: Annotated[_Problem, _key("outcome")]

    @classmethod
    def of(cls, eviction: PodEviction) -> Self:
        return cls(pod=_Pod.of(eviction.pod), gpu=eviction.gpu, outcome=_Problem.of(eviction.outcome))

    def to_eviction(self) -> PodEviction:
        return PodEviction(self.pod.to_ref(), self.gpu, self.outcome.to_problem())


class _Failure(_Model):
    since: Annotated[Annotated[int, Field(ge=0)] | None, _key("since")]
    state: Annotated[_Text, _key("state")]
    has_recovered: Annotated[_Flag, _key("recovered")]

    @classmethod
    def of(cls, failure: GpuFailure) -> Self:
        return cls(since=failure.since, state=failure.state, has_recovered=failure.has_recovered)

    def to_failure(self) -> GpuFailure:
        state = next((it for it in FailureState if it == self.state), FailureState.COUNTED)
        return GpuFailure(self.since, state, self.has_recovered)


class _Repair(_Model):
    step: Annotated[_Text, _key("step")]
    detail: Annotated[_Problem, _key("detail")]
    tries: Annotated[_Number, _key("tries")]
    evict: Annotated[list[_Pod], _key("evict")]
    memory_slices: Annotated[list[tuple[_MemorySlices, _MemorySlices]], _key("slices")]
    request: Annotated[_Text | None, _key("request")]

    @classmethod
    def of(cls, repair: RepairReport) -> Self:
        return cls(
            step=repair.step,
            detail=_Problem.of(repair.detail),
            tries=repair.tries,
            evict=list(map(_Pod.of, repair.evict)),
            memory_slices=[(span.start, span.stop) for span in repair.memory_slices],
            request=repair.request,
        )

    def to_report(self) -> RepairReport:
        return RepairReport(
            # A step that only a newer release knows is at least not an end.
            step=next((it for it in RepairStep if it == self.step), RepairStep.WAITING),
            detail=self.detail.to_problem(),
            tries=self.tries,
            evict=tuple(map(_Pod.to_ref, self.evict)),
            memory_slices=tuple(starmap(range, self.memory_slices)),
            request=self.request,
        )


class _Gpu(_Model):
    name: Annotated[_Text, _key("name")]
    index: Annotated[_Number, _key("index")]
    uuid: Annotated[_Text | None, _key("uuid")]
    product_name: Annotated[_Text | None, _key("productName")]
    memory_bytes: Annotated[_Number | None, _key("memoryBytes")]
    api: Annotated[ServingApi, _key("api")]
    resource: Annotated[_Text | None, _key("resource")]
    replicas: Annotated[_Number, _key("replicas")]
    pods: Annotated[tuple[_Text, ...], _key("pods")]
    problem: Annotated[_Problem | None, _NONE_IF_EMPTY, _key("problem")]
    sharing: Annotated[_Text | None, _key("sharing")]
    on_demand: Annotated[_Flag, _key("onDemand")]
    monitored: Annotated[_Flag, _key("monitored")]
    partitions: Annotated[list[_Partition], _key("partitions")]
    profiles: Annotated[tuple[_Profile, ...], _key("profiles")] = ()
    repair: Annotated[_Repair | None, _NONE_IF_EMPTY, _key("repair")] = None
    needs: Annotated[Intervention | None, BeforeValidator(_known_intervention), _key("needs")] = None

    @classmethod
    def of(cls, gpu: GpuReport) -> Self:
        return cls(
            name=gpu.name,
            index=gpu.index,
            uuid=gpu.uuid,
            product_name=gpu.product_name,
            memory_bytes=gpu.memory_bytes,
            api=gpu.api,
            resource=gpu.resource,
            replicas=gpu.replicas,
            pods=tuple(map(str, gpu.pods)),
            problem=_Problem.of(gpu.problem) if gpu.problem else None,
            sharing=gpu.sharing,
            on_demand=gpu.on_demand,
            monitored=gpu.monitored,
            partitions=list(map(_Partition.of, gpu.partitions)),
            profiles=tuple((it.name, it.id, it.memory_slices, it.memory_bytes) for it in gpu.profiles),
            repair=_Repair.of(gpu.repair) if gpu.repair else None,
            needs=gpu.needs,
        )

    def to_report(self) -> GpuReport:
        return GpuReport(
            name=self.name,
            index=self.index,
            uuid=self.uuid,
            product_name=self.product_name,
            memory_bytes=self.memory_bytes,
            api=self.api,
            resource=self.resource,
            replicas=self.replicas,
            pods=tuple(map(NamespacedName.parse, self.pods)),
            problem=self.problem.to_problem() if self.problem else None,
            sharing=self.sharing,
            on_demand=self.on_demand,
            monitored=self.monitored,
            partitions=tuple(map(_Partition.to_report, self.partitions)),
            profiles=tuple(starmap(ProfileReport, self.profiles)),
            repair=self.repair.to_report() if self.repair else None,
            needs=self.needs,
        )


class _Config(_Model):
    effective_name: Annotated[_Text | None, _key("inForce")]
    available: Annotated[tuple[_Text, ...], _key("available")]
    outcome: Annotated[_Text, _key("outcome")]
    api_reason: Annotated[_Text, _key("apiReason")]

    @classmethod
    def of(cls, config: ConfigReport) -> Self:
        return cls(
            effective_name=config.effective_name,
            available=config.available,
            outcome=config.outcome,
            api_reason=config.api_reason,
        )

    def to_report(self) -> ConfigReport:
        return ConfigReport(self.effective_name, self.available, self.outcome, self.api_reason)


class _Runtime(_Model):
    name: Annotated[_Text, _key("name")]
    list_strategies: Annotated[tuple[_Text, ...], _key("listStrategies")]
    list_reason: Annotated[_Text, _key("listReason")]
    unknown: Annotated[_Problem | None, _NONE_IF_EMPTY, _key("unknown")]

    @classmethod
    def of(cls, runtime: RuntimeReport) -> Self:
        return cls(
            name=runtime.name,
            list_strategies=runtime.list_strategies,
            list_reason=runtime.list_reason,
            unknown=_Problem.of(runtime.unknown) if runtime.unknown else None,
        )

    def to_report(self) -> RuntimeReport:
        unknown = self.unknown.to_problem() if self.unknown else None
        return RuntimeReport(self.name, self.list_strategies, self.list_reason, unknown)


class _Layout(_Model):
    name: Annotated[_Text, _key("name")]
    state: Annotated[_Text, _key("state")]
    problem: Annotated[_Problem | None, _NONE_IF_EMPTY, _key("problem")]

    @classmethod
    def of(cls, layout: LayoutReport) -> Self:
        problem = _Problem.of(layout.problem) if layout.problem else None
        return cls(name=layout.name, state=layout.state, problem=problem)

    def to_report(self) -> LayoutReport:
        state = next((it for it in LayoutState if it == self.state), LayoutState.PENDING)
        return LayoutReport(self.name, state, self.problem.to_problem() if self.problem else None)


class _Report(_Model):
    agent_version: Annotated[_Text, _key("agentVersion")]
    readiness: Annotated[Readiness, _key("readiness")]
    simulated: Annotated[_Flag, _key("simulated")]
    driver_version: Annotated[_Text | None, _key("driverVersion")]
    gpus: Annotated[list[_Gpu], _key("cards")]
    problems: Annotated[list[_Problem], _key("problems")]
    config: Annotated[_Config, _key("config")]
    runtime: Annotated[_Runtime | None, _NONE_IF_EMPTY, _key("runtime")] = None
    layout: Annotated[_Layout | None, _NONE_IF_EMPTY, _key("layout")] = None

    @classmethod
    def of(cls, report: NodeReport) -> Self:
        return cls(
            agent_version=report.agent_version,
            readiness=report.readiness,
            simulated=report.simulated,
            driver_version=report.driver_version,
            gpus=list(map(_Gpu.of, report.gpus)),
            problems=list(map(_Problem.of, report.problems)),
            config=_Config.of(report.config),
            runtime=_Runtime.of(report.runtime) if report.runtime else None,
            layout=_Layout.of(report.layout) if report.layout else None,
        )

    def to_report(self) -> NodeReport:
        return NodeReport(
            agent_version=self.agent_version,
            readiness=self.readiness,
            simulated=self.simulated,
            driver_version=self.driver_version,
            gpus=tuple(map(_Gpu.to_report, self.gpus)),
            problems=tuple(map(_Problem.to_problem, self.problems)),
            config=self.config.to_report(),
            runtime=self.runtime.to_report() if self.runtime else None,
            layout=self.layout.to_report() if self.layout else None,
        )
