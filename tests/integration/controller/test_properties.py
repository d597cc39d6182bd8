"""Whatever happens in whatever order, the controller's memory of who said no never hides a fit."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.k8s.api import CLAIM, NODE, SLICE
from adapters.k8s.controller.inputs import decode_watched
from tests.support.controller.embedded import Bench
from tests.support.controller.fleets import gpus

NODES = st.sampled_from("abc")
HAPPENINGS = st.one_of(
    st.tuples(st.just("ask"), st.integers(1, 3)),
    st.tuples(st.just("delete"), st.integers(0, 30)),
    st.tuples(st.just("publish"), NODES, st.integers(0, 4)),
    st.tuples(st.just("cordon"), NODES, st.booleans()),
    st.tuples(st.just("settle")),
)


@settings(max_examples=60)
@given(st.lists(HAPPENINGS, min_size=10, max_size=40))
def test_no_gpu_is_given_twice_and_no_claim_waits_that_would_fit(happenings):
    bench, sizes, cordoned = Bench(), dict.fromkeys("abc", 2), {}
    for node, size in sizes.items():
        bench.add_node(node, gpus(size))
    for number, happening in enumerate([*happenings, ("settle",)]):
        match happening:
            case "ask", count:
                bench.ask(f"c{number}", count)
            case "delete", which:
                for claim in bench.claims()[which % (len(bench.claims()) or 1) :][:1]:
                    bench.api.delete(CLAIM, claim["metadata"]["name"], "default")
            case "publish", node, size:
                sizes[node] = size
                bench.api.delete(SLICE, node)
                bench.publish(node, gpus(size))
            case "cordon", node, closed:
                cordoned[node] = closed
                bench.api.patch(NODE, node, "", {"spec": {"unschedulable": closed}})
            case _:
                bench.settle()
                check(bench, {node: size for node, size in sizes.items() if not cordoned.get(node)})


def check(bench, open_nodes):
    claims = list(map(decode_watched, bench.claims()))
    given_out = Counter((each.pool, each.device) for claim in claims for each in claim.devices or ())
    assert set(given_out.values()) <= {1}
    free = [
        sum((node, f"gpu-{n}") not in given_out for n in range(size)) for node, size in open_nodes.items()
    ]
    for claim in claims:
        assert not claim.deleting
        if not claim.held:
            assert claim.claim_spec.requests[0].alternatives[0].count > max(free, default=0)
            assert bench.told(claim.ref.name)
