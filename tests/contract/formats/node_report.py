"""This is the report that the sample of a Node's annotation holds."""

from core.errors import Code, Problem
from core.model.config import ServingApi
from core.model.node_status import (
    ConfigReport,
    GpuReport,
    NamespacedName,
    NodeReport,
    PartitionReport,
    ProfileReport,
    Readiness,
)

LOST = Problem(Code.GPU_LOST, "GPU 0 has fallen off the bus", "Reset it")
PARTITION = PartitionReport(
    "gpu-0-mig-3g40gb-9-4",
    "3g.40gb",
    range(4, 8),
    "MIG-b",
    "nvidia.com/mig",
    2,
    "mps",
    (NamespacedName("ml", "b"),),
    LOST,
)
GPU = GpuReport(
    name="gpu-0",
    index=3,
    uuid="GPU-a",
    product_name="NVIDIA H100 80GB HBM3",
    memory_bytes=80 * 1024**3,
    api=ServingApi.DEVICE_PLUGIN,
    resource="nvidia.com/gpu",
    replicas=4,
    pods=(NamespacedName("ml", "a"),),
    problem=LOST,
    sharing="time-slicing",
    on_demand=True,
    monitored=False,
    partitions=(PARTITION,),
    profiles=(ProfileReport("3g.40gb", 9, 4, 40 * 1024**3),),
)
CONFIG = ConfigReport(
    "shared", ("shared", "whole"), "nvidia.com/gpu: 1 card x 4 = 4", "the config asks for it"
)
REPORT = NodeReport(
    "0.1.0", Readiness.READY, True, "580.95.05", (GPU, GpuReport("gpu-1", 1, None)), (LOST,), CONFIG
)
