"""Input that is just beyond each limit, for the benchmark and for the tests."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from adapters.cel.selectors import _LONGEST_BYTES as LONGEST_SELECTOR_BYTES
from adapters.fake_gpu.spec import MAX_GPUS
from adapters.files import reader
from adapters.files.config.schema import MAX_REPLICAS
from adapters.files.tables.job_history import MAX_JOBS
from adapters.files.tables.table import MAX_LINES
from adapters.files.tables.times import MAX_SECONDS
from adapters.files.yaml import (
    DEEPEST_NESTING,
    LONGEST_NUMBER,
    MAX_ALIASED_CHARACTERS,
    MAX_ALIASED_VALUES,
    MAX_ALIASED_VALUES_IN_ALL,
    MAX_VALUES,
)
from adapters.k8s.memory.validation.schema import LARGEST_COUNT
from adapters.k8s.memory.workloads import MAX_CLAIMS, MAX_CONTAINERS, MAX_NODES, MAX_PODS
from benchmarks.simulation import sharing, workload
from core.model import quantity
from core.planning.purchase.prices import MAX_DECIMALS, MAX_PRICE
from gpudra.cli.plan import MAX_SPARE_NODES
from gpudra.planning.catalog import MAX_NODE_TYPES
from gpudra.scenarios import manifests
from gpudra.scenarios.features import MAX_CHARACTERS, MAX_STEPS
from gpudra.simulation.fleet import MAX_DEVICES_IN_ALL, MAX_GPUS_IN_ALL, MAX_UNITS_IN_ALL

MIB = 1024**2
SIMULATE = "simulate", "--node=t4"
READERS = SIMULATE, ("validate",), ("convert",)


class Case(NamedTuple):
    limit: str
    """Its name in docs/reference/limits.md."""
    most: str
    said: str
    """A part of the refusal."""
    arguments: Callable[[Callable[..., str]], list[str]]
    """Is given a function that saves a file and returns its path."""
    commands: tuple[tuple[str, ...], ...] = READERS


def command_lines(case: Case, directory: Path) -> list[list[str]]:
    def save(content, name="in.yaml"):
        (directory / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return str(directory / name)

    arguments = case.arguments(save)
    return [[*command, *arguments] for command in case.commands]


def _deployments(count, replicas, kind="Deployment", **pod_spec):
    template, deployment = workload(replicas)["items"]
    deployment["spec"]["template"]["spec"] |= pod_spec
    if kind == "DaemonSet":
        del deployment["spec"]["replicas"]
    named = [{**deployment, "kind": kind, "metadata": {"name": f"d{n}"}} for n in range(count)]
    return {"apiVersion": "v1", "kind": "List", "items": [template, *named]}


def _asking(amount):
    resources = {"limits": {"nvidia.com/gpu": amount}}
    return _deployments(1, 1, containers=[{"name": "c", "image": "i", "resources": resources}])


def _numbers(count):
    return f"[{'1,' * count}]"


def _aliased(value, copies):
    return f"a: &a {value}\nb: [{'*a,' * copies}]"


def _outline(steps, rows):
    return f"Feature: f\nScenario Outline: s\n{steps}Examples:\n|a|\n{rows}"


def _history(jobs):
    return "submit,duration,gpus\n" + "0,1,1\n" * jobs


def _file(content):
    return lambda save: [save(content())]


def _fleet(*flags, replicas=0):
    def arguments(save):
        config = [f"--config={save(sharing(replicas), 'config.yaml')}"] if replicas else []
        return [*flags, *config, save(workload(1))]

    return arguments


def _many(count, content):
    """The same file, named again and again, counts each time."""
    return lambda save: [save(content())] * count


_LARGEST, _ALIASED = reader.LARGEST_FILE_BYTES, MAX_ALIASED_VALUES
_ONLY_SIMULATE, _CHECKERS = (("simulate",),), (SIMULATE, ("validate",))
_PLAN = (("plan", "--node-type=t4"),)
_REPLAY = (("replay", "--node=t4"),)
_NODES_BEYOND_LIMIT = f"model,gpus,count\nT4,1,{MAX_NODES + 1}\n"
_TOGETHER = SIMULATE, ("convert",)
# Making this many nodes would take far longer than a refusal may.
_ON_A_LARGE_FLEET = (("simulate", f"--node=n:{MAX_NODES}=t4"),)
_CONTAINERS = [{"name": f"c{n}", "image": "i"} for n in range(10)]
_CLAIMS = [{"name": name, "resourceClaimTemplateName": "train"} for name in ("gpu", *"abcd")]

CASES = [
    Case(
        "Size of a file",
        f"{_LARGEST // MIB} MiB",
        "is larger than",
        _file(lambda: "#" * (_LARGEST + 1)),
        (*READERS, ("test",)),
    ),
    Case(
        "Size of all files",
        f"{reader.MAX_BYTES_IN_ALL // MIB} MiB",
        "MiB in all",
        _many(reader.MAX_BYTES_IN_ALL // MIB + 1, lambda: "#" * MIB),
        _TOGETHER,
    ),
    Case(
        "Values in a file",
        f"{MAX_VALUES:,}",
        "has more than",
        _file(lambda: _numbers(_LARGEST // 2 - 1)),
    ),
    Case(
        "Values in all files",
        f"{reader.MAX_VALUES_IN_ALL:,}",
        "values in all",
        _many(reader.MAX_VALUES_IN_ALL // 10**6 + 1, lambda: _numbers(10**6)),
        _TOGETHER,
    ),
    Case("Depth of nesting", f"{DEEPEST_NESTING}", "nested", _file(lambda: "[" * MIB)),
    Case(
        "Values that a file's aliases stand for",
        f"{_ALIASED:,}",
        "aliases expand",
        _file(lambda: _aliased(_numbers(999), _ALIASED // 1000 + 1)),
    ),
    Case(
        "Values that aliases stand for in all files",
        f"{MAX_ALIASED_VALUES_IN_ALL:,}",
        "the files before it",
        _many(
            MAX_ALIASED_VALUES_IN_ALL // _ALIASED + 1,
            lambda: _aliased(_numbers(999), _ALIASED // 1000),
        ),
        _TOGETHER,
    ),
    Case(
        "Characters that a file's aliases stand for",
        f"{MAX_ALIASED_CHARACTERS:,}",
        "characters",
        _file(lambda: _aliased("x" * MIB, _ALIASED)),
    ),
    Case(
        "Characters in a number",
        f"{LONGEST_NUMBER}",
        "cannot be read",
        _file(lambda: "a: " + "9" * MIB),
    ),
    Case(
        "Digits of a quantity, on each side of its point",
        f"{quantity.MAX_DIGITS}",
        f"at most {quantity.MAX_DIGITS} digits",
        _file(lambda: _asking("9" * MIB)),
        _CHECKERS,
    ),
    Case(
        "Exponent of a quantity",
        f"{quantity.LARGEST_EXPONENT}",
        f"exponent up to {quantity.LARGEST_EXPONENT}",
        _file(lambda: _asking("1e999999999")),
        _CHECKERS,
    ),
    Case(
        "A count, as of `nvidia.com/gpu`",
        f"{LARGEST_COUNT:,}",
        "too large a number",
        _file(lambda: _asking("1e999")),
        _CHECKERS,
    ),
    Case(
        "Size of a selector",
        f"{LONGEST_SELECTOR_BYTES // 1024} KiB",
        "selector",
        _file(lambda: manifests.claim("c", manifests.claim_spec(1, "true && " * 10**5 + "true"))),
        _CHECKERS,
    ),
    Case(
        "Steps of a feature file, with every background and example",
        f"{MAX_STEPS:,}",
        "steps",
        _file(lambda: _outline("Given <a>\n" * 3000, "|1|\n" * 3000)),
        (("test",),),
    ),
    Case(
        "Characters of those steps",
        f"{MAX_CHARACTERS:,}",
        "characters",
        _file(lambda: _outline(f"Given {'<a>' * 10**5}\n", f"|{'1' * 10**5}|\n")),
        (("test",),),
    ),
    Case(
        "Replicas of a GPU",
        f"{MAX_REPLICAS:,}",
        "replicas",
        _file(lambda: sharing(MAX_REPLICAS + 1)),
        (("validate",),),
    ),
    Case(
        "Pods of a workload",
        f"{MAX_PODS:,}",
        "asks for 2000000000 pods",
        _file(lambda: _deployments(1, 2 * 10**9)),
        (*_ON_A_LARGE_FLEET, ("validate",)),
    ),
    Case(
        "Pods in all",
        f"{MAX_PODS:,}",
        "9000 pods, which makes 153,000 in all",
        _file(lambda: _deployments(200, 9000)),
        _ON_A_LARGE_FLEET,
    ),
    Case(
        "Pods in all",
        f"{MAX_PODS:,}",
        "5000 pods, which makes 155,000 in all",
        _file(lambda: _deployments(200, 1, "DaemonSet")),
        _ON_A_LARGE_FLEET,
    ),
    Case(
        "Containers in all",
        f"{MAX_CONTAINERS:,}",
        "containers",
        _file(lambda: _deployments(1, MAX_CONTAINERS // 10 + 1, containers=_CONTAINERS)),
        _ON_A_LARGE_FLEET,
    ),
    Case(
        "Claims in all",
        f"{MAX_CLAIMS:,}",
        "claims",
        _file(lambda: _deployments(1, MAX_CLAIMS // 5 + 1, resourceClaims=_CLAIMS)),
        _ON_A_LARGE_FLEET,
    ),
    Case(
        "Simulated nodes",
        f"{MAX_NODES:,}",
        "nodes are too many",
        _fleet("--node=t4"),
        _ON_A_LARGE_FLEET,
    ),
    Case(
        "GPUs of a node",
        f"{MAX_GPUS}",
        "too many for one node",
        _fleet(f"--node=t4:{MAX_GPUS + 1}"),
        _ONLY_SIMULATE,
    ),
    Case(
        "GPUs in all",
        f"{MAX_GPUS_IN_ALL:,}",
        "GPUs are too many",
        _fleet("--node=n:5000=t4:41"),
        _ONLY_SIMULATE,
    ),
    Case(
        "Node types",
        f"{MAX_NODE_TYPES}",
        f"at most {MAX_NODE_TYPES} times",
        _fleet(*(f"--node-type=n{n}=t4" for n in range(MAX_NODE_TYPES))),
        _PLAN,
    ),
    Case(
        "Spare nodes",
        f"{MAX_SPARE_NODES}",
        f"less than or equal to {MAX_SPARE_NODES}",
        _fleet(f"--spare-nodes={MAX_SPARE_NODES + 1}"),
        _PLAN,
    ),
    Case(
        "A price",
        f"{MAX_PRICE - 1:,}.{'9' * MAX_DECIMALS}",
        "must be below",
        _fleet(f"--price=t4={MAX_PRICE}"),
        _PLAN,
    ),
    Case("Jobs of a history", f"{MAX_JOBS:,}", "jobs", _file(lambda: _history(MAX_JOBS + 1)), _REPLAY),
    Case(
        "Nodes of a fleet",
        f"{MAX_NODES:,}",
        "nodes",
        lambda save: [save(_history(1)), f"--nodes={save(_NODES_BEYOND_LIMIT, 'nodes.csv')}"],
        (("replay",),),
    ),
    Case(
        "Lines of a CSV file, empty ones included",
        f"{MAX_LINES:,}",
        "lines",
        _file(lambda: _history(1) + "\n" * (MAX_LINES + 1)),
        _REPLAY,
    ),
    Case(
        "Seconds of a time or a duration",
        f"{MAX_SECONDS:,}",
        f"at most {MAX_SECONDS:,} seconds",
        _file(lambda: _history(0) + f"0,{MAX_SECONDS + 1},1\n"),
        _REPLAY,
    ),
    Case(
        "DRA devices in all",
        f"{MAX_DEVICES_IN_ALL:,}",
        "DRA devices are too many",
        _fleet("--node=n:5000=t4", "--api=dra", replicas=500),
        _ONLY_SIMULATE,
    ),
    Case(
        "Device-plugin devices in all",
        f"{MAX_UNITS_IN_ALL:,}",
        "device-plugin devices are too many",
        _fleet("--node=n:5000=t4", replicas=2001),
        _ONLY_SIMULATE,
    ),
]
