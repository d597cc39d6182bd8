"""`gpudra replay` on a history like Alibaba's cluster-trace-gpu-v2023, as a whole process.

GPUDRA_TRACE may name a directory that has that trace's two files, which are then replayed too.
"""

import csv
import json
import os
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import costed
from benchmarks.timing import print_table

TRACE_JOBS, TRACE_NODES = "openb_pod_list_default.csv", "openb_node_list_gpu_node.csv"
JOBS, DAY = 8152, 86400
SMALL_FLEET = "--node=n:6=v100:8"

# Each has its thousandths of a GPU, how common it is, and its CPUs.
_SIZES = (
    (0, 13, 12),
    (250, 8, 4),
    (500, 13, 6),
    (800, 17, 4),
    (1000, 48, 10),
    (2000, 0.2, 16),
    (8000, 0.7, 80),
)
_NODES = """name,model,gpus,count,cpu,memory
a,G2,8,590,96,384Gi
b,T4,2,400,104,512Gi
c,P100,2,135,64,256Gi
d,V100M16,4,55,32,128Gi
e,V100M32,8,33,96,768Gi
"""


def write_history(path, jobs, days):
    """Write a seeded history. Most jobs take minutes and a few take weeks, and no two ask for the same."""
    rng = random.Random(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["name", "submit", "duration", "gpus", "cpu", "memory_mib"])
        for number, (size, _, cpus) in enumerate(rng.choices(_SIZES, [it[1] for it in _SIZES], k=jobs)):
            submit, duration = rng.randrange(days * DAY), min(int(rng.lognormvariate(6.8, 2.5)), 30 * DAY)
            cpu, memory = round(cpus * rng.uniform(0.5, 1.2), 2), rng.randrange(1024, cpus * 4096)
            writer.writerow([f"job-{number}", submit, duration, size / 1000, cpu, memory])
    return path


def row(name, history, *flags):
    argv = [sys.executable, "-m", "gpudra", "replay", str(history), *flags, "-o", "json"]
    output, (clock, cpu, peak_mib) = costed(argv)
    report = json.loads(output)
    assert len(report["runs"]) == report["jobs"], report["unrunnable"][:3]
    queue = max(period["jobsWaiting"]["peak"] for period in report["timeline"])
    figures = f"{report['peakGpus']:,g}", f"{report['gpuHours']:,.0f}", f"{queue:,}"
    return [name, *figures, f"{clock:.1f} s", f"{cpu:.1f} s", f"{peak_mib:.0f} MiB"]


def seeded_rows(directory):
    (nodes := directory / "nodes.csv").write_text(_NODES)
    (few := directory / "few.csv").write_text("name,model,gpus,count,cpu,memory\na,G2,8,6,96,384Gi\n")
    history = write_history(directory / "jobs.csv", JOBS, 30)
    yield row("8,152 seeded jobs on 1,213 nodes", history, f"--nodes={nodes}")
    yield row("The same on 48 GPUs", history, f"--nodes={few}")
    yield row("8,152 in one day on 48 GPUs", write_history(history, JOBS, 1), f"--nodes={few}")
    yield row("50,000 in one day on 1,213 nodes", write_history(history, 50_000, 1), f"--nodes={nodes}")


def public_rows(directory):
    history, nodes = directory / TRACE_JOBS, f"--nodes={directory / TRACE_NODES}"
    yield row("The public trace on its 1,213 nodes", history, nodes)
    yield row("The same, `--whole-gpus`", history, nodes, "--whole-gpus")
    yield row(f"The same on 48 GPUs, `{SMALL_FLEET}`", history, SMALL_FLEET)


def run():
    with tempfile.TemporaryDirectory() as directory:
        rows = list(seeded_rows(Path(directory)))
    if trace := os.environ.get("GPUDRA_TRACE"):
        rows += public_rows(Path(trace))
    print_table(["Replay", "Peak GPUs", "GPU-hours", "Longest queue", "Time", "CPU", "Memory"], rows)
