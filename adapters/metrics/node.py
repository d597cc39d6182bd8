"""Exports the state of the node and its GPUs, which is read again at each scrape."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from http import HTTPStatus

from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from adapters.metrics.requests import RequestMeter
from core.model.gpu import GpuUsage
from core.model.node_status import GpuReading, GpuReport, Holder, NodeReport, Readiness
from core.model.resource_slice import DRIVER_NAME
from core.node.inventory import Availability

# Prometheus abandons a scrape after 10 s by default, and a GPU has 15 s to answer.
_WAIT_SECONDS = 2

_GPU_LABELS = ("node", "device", "uuid", "product")


class _ParallelGpuReader:
    """Reads all GPUs for a scrape in parallel, so that one that hangs costs only its own figures.

    Any thread may read. A GPU that has not answered one scrape is not asked again by the next.
    """

    def __init__(self, read_gpu: Callable[[GpuReport], GpuReading]) -> None:
        self._read_gpu = read_gpu
        self._lock = threading.Lock()
        self._asked: dict[str, Future[GpuReading]] = {}
        self._last: dict[str, GpuReading] = {}

    def read(self, gpus: Sequence[GpuReport]) -> list[GpuReading]:
        """Return each GPU's reading. A late one has no usage, and the holders and Xids of its last."""
        answers = [self._ask(gpu) for gpu in gpus]
        wait(answers, _WAIT_SECONDS)
        return [
            answer.result()
            if answer.done()
            else replace(self._last.get(gpu.name, GpuReading()), usage=GpuUsage())
            for gpu, answer in zip(gpus, answers, strict=True)
        ]

    def _ask(self, gpu: GpuReport) -> Future[GpuReading]:
        with self._lock:
            if not (answer := self._asked.get(gpu.name)) or answer.done():
                answer = Future()
                # An executor's thread would hold up the agent's exit.
                threading.Thread(target=self._answer, args=(gpu, answer), name="scrape", daemon=True).start()
                self._asked[gpu.name] = answer
            return answer

    def _answer(self, gpu: GpuReport, answer: Future[GpuReading]) -> None:
        try:
            reading = self._last[gpu.name] = self._read_gpu(gpu)
        except Exception as error:
            answer.set_exception(error)
        else:
            answer.set_result(reading)


class Metrics(Collector):
    """Collects the node agent's metrics, and renders the page that Prometheus scrapes."""

    def __init__(
        self, node_name: str, report: Callable[[], NodeReport], read_gpu: Callable[[GpuReport], GpuReading]
    ) -> None:
        self._node = node_name
        self._report = report
        self._reader = _ParallelGpuReader(read_gpu)
        disable_created_metrics()
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self.requests = RequestMeter(self._registry)

    def page(self) -> tuple[HTTPStatus, str, bytes]:
        return HTTPStatus.OK, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        report = self._report()
        yield from self._node_metrics(report)
        yield from self._gpu_metrics(list(zip(report.gpus, self._reader.read(report.gpus), strict=True)))

    def _node_metrics(self, report: NodeReport) -> Iterator[Metric]:
        build = GaugeMetricFamily("gpudra_build_info", "The agent's version.", labels=("node", "version"))
        build.add_metric((self._node, report.agent_version), 1)
        ready = GaugeMetricFamily("gpudra_ready", "1 if the agent is ready or idle.", labels=("node",))
        ready.add_metric((self._node,), report.readiness is not Readiness.NOT_READY)
        problems = GaugeMetricFamily("gpudra_problem", "1 for each current problem.", labels=("node", "code"))
        for code in sorted({problem.code for problem in report.problems}):
            problems.add_metric((self._node, code), 1)
        yield from (build, ready, problems)

    def _gpu_metrics(self, gpus: list[tuple[GpuReport, GpuReading]]) -> Iterator[Metric]:
        gauges: dict[tuple[str, str], Callable[[GpuReport, GpuReading], float | None]] = {
            ("healthy", "0 if the GPU has a fault."): lambda gpu, _: _is_healthy(gpu),
            ("monitored", "0 if the GPU's Xids cannot be monitored."): lambda gpu, _: gpu.monitored,
            ("memory_total_bytes", "The GPU's memory."): lambda gpu, _: gpu.memory_bytes,
            ("memory_used_bytes", "Memory in use."): lambda _, reading: reading.usage.memory_used_bytes,
            ("utilization_ratio", "The fraction of time that the GPU was busy."): _utilization,
        }
        for (name, help_text), value_of in gauges.items():
            gauge = GaugeMetricFamily(f"gpudra_gpu_{name}", help_text, labels=_GPU_LABELS)
            for gpu, reading in gpus:
                if (value := value_of(gpu, reading)) is not None:
                    gauge.add_metric(self._labels(gpu), value)
            yield gauge
        yield from self._health_metrics(gpus)
        yield from self._holder_metrics(gpus)

    def _health_metrics(self, gpus: list[tuple[GpuReport, GpuReading]]) -> Iterator[Metric]:
        help_text = "1 for each GPU or partition that is not on offer, by reason."
        withdrawn = GaugeMetricFamily("gpudra_gpu_withdrawn", help_text, labels=(*_GPU_LABELS, "code"))
        xids = CounterMetricFamily(
            "gpudra_gpu_xids", "Xids that the GPU has reported.", labels=(*_GPU_LABELS, "xid")
        )
        for gpu, reading in gpus:
            if gpu.problem:
                withdrawn.add_metric((*self._labels(gpu), gpu.problem.code), 1)
            for part in () if gpu.problem else gpu.partitions:
                if part.problem:
                    labels = self._labels(replace(gpu, name=part.name, uuid=part.uuid))
                    withdrawn.add_metric((*labels, part.problem.code), 1)
            for number, count in sorted(reading.xids.items()):
                xids.add_metric((*self._labels(gpu), str(number)), count)
        yield from (withdrawn, xids)

    def _holder_metrics(self, gpus: list[tuple[GpuReport, GpuReading]]) -> Iterator[Metric]:
        labels = (*_GPU_LABELS, "namespace", "pod", "claim")
        holders = GaugeMetricFamily("gpudra_gpu_holder", "1 for each pod that holds the GPU.", labels=labels)
        for gpu, reading in gpus:
            for who in dict.fromkeys(who for holder in reading.holders for who in _holder_labels(holder)):
                holders.add_metric((*self._labels(gpu), *who), 1)
        prepared = GaugeMetricFamily(
            "nvidia_dra_prepared_devices",
            "Devices prepared for claims.",
            labels=("node", "driver", "device_type"),
        )
        claimed = {
            (gpu.name, it.claim) for gpu, reading in gpus for it in reading.holders if _claim_label(it)
        }
        prepared.add_metric((self._node, DRIVER_NAME, "gpu"), len(claimed))
        yield from (holders, prepared)

    def _labels(self, gpu: GpuReport) -> tuple[str, ...]:
        return self._node, gpu.name, gpu.uuid or "", gpu.product_name or ""


def _holder_labels(holder: Holder) -> list[tuple[str, str, str]]:
    """Return the namespace, pod and claim of each series. A claim without pods has one series."""
    if holder.claim and not holder.pods:
        return [(holder.claim.namespace, "", holder.claim.name)]
    return [(pod.namespace, pod.name, _claim_label(holder)) for pod in holder.pods]


def _claim_label(holder: Holder) -> str:
    return holder.claim.name if holder.claim else ""


def _is_healthy(gpu: GpuReport) -> bool:
    return not Availability(gpu.problem).needs_attention


def _utilization(_gpu: GpuReport, reading: GpuReading) -> float | None:
    percent = reading.usage.utilization_percent
    return None if percent is None else percent / 100
