"""`gpudra simulate` says what its waiting pods lack: GPUs, room on one node or GPU, or something else."""

import pytest

from adapters.k8s.memory.api_server import merge
from gpudra.scenarios import manifests
from tests.support.diagnostics.workloads import FOUR_REPLICAS, GPU, asking, claiming, node, workload

GIB, MIB = 1024**3, 1024**2
BY_MEMORY = "gpus: [{match: {product: '*'}, shareBy: memory}]"
T4_ONLY = "device.attributes['gpu.nvidia.com'].productName == 'Tesla T4'"
APIS = pytest.mark.parametrize("api", ["--api=dra", "--api=device-plugin"])


def many(count, pods, name="w"):
    return workload("Deployment", pods, name, replicas=count)


def partitions(profile, count, name="w"):
    return many(count, [manifests.pod_asking(name, f"nvidia.com/mig-{profile}")], name)


def shares(memory, count, name="w"):
    spec = manifests.claim_spec()
    spec["devices"]["requests"][0]["exactly"]["capacity"] = {"requests": {"memory": memory}}
    return many(count, manifests.pod_with_own_claim(name, spec), name)


def answer(result):
    """Return the GPUs short, whether that is exact, and the number of pods behind each obstacle."""
    report, obstacles = result.json, {}
    for group in report["waiting"]:
        obstacles[group["obstacle"]] = obstacles.get(group["obstacle"], 0) + len(group["pods"])
    assert report["fragmented"] == ("fragmentation" in obstacles)
    return report["gpusShort"], report["gpusShortIsExact"], obstacles


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "config.yaml").write_text(f"version: v1\n{text}")
        return "--config=config.yaml"

    return write


@pytest.mark.parametrize("pods", [claiming, asking])
def test_services_that_wait_for_one_reason_get_one_paragraph_and_one_figure(simulate, pods):
    services = [it for n in range(40) for it in pods(f"s{n}")]
    for n, pod in enumerate(it for it in services if it["kind"] == "Pod"):
        pod["spec"]["containers"][0]["name"] = f"c{n}"

    text = simulate(services, "--node=n:2=t4:8", output="text").out

    assert (text.count("NoDevicesFit"), "\ndefault/s16 and 23 more\n" in text) == (1, True)
    assert "\n24 GPUs short (Tesla T4).\n" in text


@APIS
def test_a_fleet_that_is_large_enough_is_called_fragmented(simulate, api):
    pods = [*asking("a"), *asking("b"), *asking("big", 4)]
    assert answer(simulate(pods, "--node=n:2=t4:4", api)) == (0, True, {"fragmentation": 1})
    assert (
        "The fleet is large enough but fragmented"
        in simulate(pods, "--node=n:2=t4:4", api, output="text").out
    )


def test_a_shortage_that_counts_on_scattered_gpus_is_a_bound(simulate):
    text = simulate(many(3, claiming("w", 3)), "--node=n:2=t4:4", output="text").out
    assert "\nAt least 1 GPU short (Tesla T4).\n" in text


@pytest.mark.parametrize(
    ("pods", "nodes"),
    [
        (claiming("w", selector=T4_ONLY), ["--node=t4,l4:4"]),
        (claiming("w", nodeSelector={"pool": "a"}), ["--node=a=t4", "--node=t4:4", "--label=a:pool=a"]),
        (claiming("w", selector="device.attributes['gpu.nvidia.com'].index == 0"), ["--node=t4:4"]),
    ],
)
def test_gpus_that_the_pods_cannot_use_do_not_count(simulate, pods, nodes):
    result = simulate(many(3, pods), *nodes)
    assert answer(result) == (2, True, {"shortage": 2})
    assert result.json["shortages"] == [{"products": ["Tesla T4"], "gpus": 2}]


def test_pods_that_could_use_either_product_leave_the_scarce_one_to_the_others(simulate):
    small = many(4, claiming("small"), "small")
    waiting = [*many(1, claiming("any", 2), "any"), *many(1, claiming("t4", 2, T4_ONLY), "t4")]
    assert answer(simulate([*small, *waiting], "--node=a:2=t4:2", "--node=b:2=l4:2"))[::2] == (
        0,
        {"fragmentation": 2},
    )


def test_a_claim_that_waiting_pods_share_counts_once(simulate):
    sharing = [manifests.claim("c", manifests.claim_spec()), *many(3, [manifests.pod_using("w", "c")])]
    assert answer(simulate([*asking("first"), *sharing], "--node=t4")) == (1, True, {"shortage": 3})


@APIS
def test_replicas_count_as_their_part_of_a_gpu(simulate, config, api):
    result = simulate(many(13, asking("w")), "--node=t4", api, config(FOUR_REPLICAS))
    assert answer(result) == (3, True, {"shortage": 9})


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--node=h100", "--mig=dynamic"], (2, True, {"shortage": 8})),
        ([f"--node=h100@mig={'/'.join(['1g.10gb'] * 7)}"], (2, True, {"shortage": 8})),
        (["--node=h100@mig=3g.40gb/2g.20gb/1g.10gb/1g.10gb"], (2, False, {"shortage": 13})),
    ],
)
def test_partitions_count_as_their_part_of_a_gpu(simulate, flags, expected):
    assert answer(simulate(partitions("1g.10gb", 15), *flags)) == expected


@pytest.mark.parametrize(
    ("pods", "expected"),
    [
        (shares("10Gi", 17), (3, True, {"shortage": 9})),
        # The 30Gi that are free in all would be of no use even in another arrangement.
        (shares("29Gi", 3), (1, True, {"shortage": 1})),
        ([*shares("20Gi", 2), *shares("40Gi", 1, "big")], (0, True, {"fragmentation": 1})),
    ],
)
def test_shares_of_memory_count_as_far_as_they_can_be_packed(simulate, config, pods, expected):
    assert answer(simulate(pods, "--node=n:2=l40s", config(BY_MEMORY))) == expected


def _with_cpu(pods, amount):
    pods[-1]["spec"]["containers"][0]["resources"]["requests"] = {"cpu": amount}
    return pods


SMALL_NODE = merge(node("n"), {"status": {"allocatable": {"cpu": "4"}}})
OTHER = {
    "larger than any node": asking("p", 5),
    "a label": asking("p", nodeSelector={"pool": "none"}),
    "no such product": claiming("p", selector="device.attributes['gpu.nvidia.com'].productName == 'x'"),
    "no such claim": [manifests.pod_using("p", "absent")],
    "CPU in use": many(2, _with_cpu(asking("w"), "3")),
    "more CPU than a node has": _with_cpu(asking("p"), "5"),
}


@pytest.mark.parametrize("case", OTHER)
def test_other_obstacles_are_neither_shortage_nor_fragmentation(simulate, case):
    assert answer(simulate([SMALL_NODE, *OTHER[case]], "--node=n=t4:4")) == (0, True, {"other": 1})


@pytest.mark.parametrize(
    ("pods", "flags", "used", "total"),
    [
        (asking("p"), ["--node=t4:2"], 15 * GIB, 30 * GIB),
        (asking("p"), ["--node=t4:2", "--api=device-plugin"], 15 * GIB, 30 * GIB),
        (asking("p"), ["--node=t4", FOUR_REPLICAS], 15 * GIB // 4, 15 * GIB),
        (shares("4Gi", 2), ["--node=t4", BY_MEMORY], 8 * GIB, 15 * GIB),
        (partitions("3g.40gb", 1), ["--node=h100", "--mig=dynamic"], 40448 * MIB, 81559 * MIB),
        (
            partitions("2g.12gb", 1),
            ["--node=a30@mig=2g.12gb/1g.6gb", "--api=device-plugin", "flags: {migStrategy: mixed}"],
            11968 * MIB,
            17920 * MIB,
        ),
    ],
)
def test_gpu_memory_is_counted_as_it_is_allocated(simulate, config, pods, flags, used, total):
    result = simulate(pods, *(it if it.startswith("--") else config(it) for it in flags))
    assert result.json["gpuMemory"] == {"totalBytes": total, "usedBytes": used, "freeBytes": total - used}


def test_the_table_has_the_fields_words_and_the_memory(simulate):
    text = simulate(asking("p"), "--node=t4:3", "--api=device-plugin", output="text").out
    lines = [" ".join(line.split()) for line in text.splitlines()]
    heading = lines.index("RESOURCE API TOTAL USED FREE STRANDED GPU MEMORY USED GPU MEMORY FREE")
    assert lines[heading + 1] == f"{GPU} device-plugin 3 1 2 0 15Gi 30Gi"
