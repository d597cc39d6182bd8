"""A scrape of the node's metrics, while a GPU is slow to answer."""

import threading
from concurrent.futures import ThreadPoolExecutor

from adapters.metrics import node as readings
from adapters.metrics.node import Metrics
from core.model.gpu import GpuUsage
from core.model.node_status import GpuReading, GpuReport, Holder, NamespacedName, NodeReport, Readiness


def test_a_hung_gpu_costs_a_scrape_only_its_own_usage_and_is_asked_once(monkeypatch):
    monkeypatch.setattr(readings, "_WAIT_SECONDS", 0.5)
    report = NodeReport(
        "1", Readiness.READY, gpus=tuple(GpuReport(f"gpu-{n}", n, f"GPU-{n}") for n in range(3))
    )
    asked, answering = [], threading.Event()
    holder = Holder(NamespacedName("ns", "claim"), (NamespacedName("ns", "pod"),))

    def read_gpu(gpu):
        asked.append(gpu.name)
        if gpu.name == "gpu-0":
            answering.wait()
        return GpuReading(GpuUsage(memory_used_bytes=5), (holder,), {31: 2})

    def scrape():
        families = threads.submit(list, metrics.collect()).result(timeout=20)
        return {it.name: [sample.labels.get("device") for sample in it.samples] for it in families}

    metrics = Metrics("node", lambda: report, read_gpu)
    everyone = ["gpu-0", "gpu-1", "gpu-2"]
    with ThreadPoolExecutor() as threads:
        try:
            answering.set()
            assert scrape()["gpudra_gpu_memory_used_bytes"] == everyone
            answering.clear()
            for devices in scrape(), scrape():
                assert devices["gpudra_gpu_memory_used_bytes"] == everyone[1:]
                assert devices["gpudra_gpu_holder"] == devices["gpudra_gpu_xids"] == everyone
            assert asked.count("gpu-0") == 2
        finally:
            answering.set()
