"""A real API server and scheduler judge what `convert` writes."""

import pytest

from gpudra.scenarios.world import products_seen
from tests.support.convert.old_manifests import EVERY_FORM, RETIRED, convert

pytestmark = pytest.mark.cluster


def test_the_api_server_accepts_every_form(real, gpudra):
    _, documents = convert(gpudra, [each for form in EVERY_FORM for each in form])
    result, more = convert(gpudra, RETIRED.read_text().replace("research", real.namespace))
    flags = ("--dry-run=server", "--validate=strict", f"--namespace={real.namespace}", "--output=name")
    accepted = real.node.kubectl("apply", *flags, "--filename=-", stdin=convert(gpudra, documents)[0].out)
    accepted += real.node.kubectl("apply", *flags, "--filename=-", stdin=result.out)
    assert len(accepted.split()) == len(documents) + len(more) == 14


def test_the_scheduler_reads_a_converted_selector_as_it_was_meant(real, gpudra):
    _, (claim, pod) = convert(gpudra, [*EVERY_FORM[0], EVERY_FORM[-1][0]])
    pod["spec"]["containers"][0]["command"] = ["sleep", "600"]
    real.add_node("node-1", "gb10,p4,l4,t4")
    real.apply([claim, pod])
    assert real.eventually(lambda: products_seen(real, "a")) == ["Tesla T4"]
