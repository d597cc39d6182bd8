"""Connections to a real API server stay up and carry nothing."""

import json
import threading
import time
from contextlib import closing
from itertools import islice
from urllib.parse import urlsplit

import pytest

from adapters.k8s.api import CLAIM, NODE, SLICE, dig
from adapters.k8s.client import live
from adapters.k8s.client import live as resumption
from adapters.k8s.client.credentials import load_credentials
from adapters.k8s.client.http import Selection
from adapters.k8s.client.informer import Informer
from tests.support.cluster import wait_for
from tests.support.cluster.layout import API_PORT
from tests.support.cluster.relay import Relay
from tests.support.controller.fleets import Stage
from tests.support.k8s.scripted_server import SILENCE
from tests.support.real_namespace import GPUDRA

pytestmark = pytest.mark.cluster


def behind(relay, real, directory):
    """Write the node's kubeconfig with the relay's address, and return its path."""
    kubeconfig = json.loads(real.node.kubeconfig.read_text())
    kubeconfig["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{relay.port}"
    (path := directory / "kubeconfig").write_text(json.dumps(kubeconfig))
    return str(path)


@pytest.fixture
def hasty(real, tmp_path, monkeypatch):
    """A client of the real API server whose watches last a second, and its relay."""
    monkeypatch.setattr(live, "_WATCH_SECONDS", [1])
    monkeypatch.setattr(live, "_WATCH_GRACE_SECONDS", 1.5)
    monkeypatch.setattr(resumption, "_PAUSE_SECONDS", 0.1)
    with (
        closing(Relay(None, urlsplit(real.api.address).port)) as relay,
        closing(live.LiveApi(load_credentials(behind(relay, real, tmp_path)))) as api,
    ):
        yield api, relay


def annotate(real, value):
    real.api.patch(NODE, real.node.name, "", {"metadata": {"annotations": {"gpudra.dev/test": value}}})


def annotation(body):
    return dig(body, "metadata", "annotations", "gpudra.dev/test")


@pytest.mark.timeout(120)
def test_a_real_watch_is_renewed_on_its_connection_and_misses_nothing_in_silence(real, hasty, caplog):
    def opened(*arguments):
        opens.append(arguments)
        if len(opens) == 3:
            assert (relay.connections, caplog.text) == (1, "")
            relay.go_silent()
            for value in "ab":
                annotate(real, value)
        return changes(*arguments)

    (api, relay), opens, lists = hasty, [], []
    changes, api.changes, api.on_page = api.changes, opened, lambda *page: lists.append(page)
    with closing(api.watch(NODE, {"metadata.name": real.node.name})) as events:
        values = filter(None, (annotation(event["object"]) for event in events))
        assert list(islice(values, 2)) == ["a", "b"]
    assert (len(lists), relay.connections) == (1, 2)
    assert SILENCE in caplog.text


def test_the_controllers_watches_go_on_after_silence_in_the_middle_of_one(real, hasty, caplog):
    def await_annotation(value):
        annotate(real, value)
        wait_for(lambda: watches.deliver(0.05) or value in seen, f"the annotation {value}", 30, interval=0)

    (api, relay), seen = hasty, []
    with closing(Informer(api, lambda _kind, body, _gone: seen.append(annotation(body)))) as watches:
        watches.add(NODE, Selection())
        await_annotation("a")
        relay.go_silent()
        await_annotation("b")
    assert SILENCE in caplog.text
    wait_for(lambda: NODE.plural not in [it.name for it in threading.enumerate()], "the watch to end")


@pytest.mark.long
def test_behind_a_silent_relay_a_cordon_is_obeyed_and_a_claim_allocated_within_a_minute(real, tmp_path):
    def offered():
        devices = (device for body in real.api.find(SLICE) for device in body["spec"].get("devices") or ())
        return [device["name"] for device in devices if not device.get("taints")]

    stage = Stage(real.api, real.namespace)
    with closing(Relay(real.node._control_plane.sandbox.network, API_PORT, listen_inside=True)) as relay:
        flag = f"--kubeconfig={behind(relay, real, tmp_path)}"
        host, controller = real.start_agent("--fake-gpus=t4:2", flag), real.start_controller(flag)
        stage.ask("before", selector="device.attributes['gpu.nvidia.com'].index == 0")
        wait_for(lambda: stage.place("before"), "the first allocation")
        wait_for(
            lambda: "gpudra.dev/status" in real.api.get(NODE, host.name)["metadata"]["annotations"],
            "the report",
        )

        relay.go_silent()
        began = time.monotonic()
        real.api.delete(CLAIM, "before", real.namespace)
        stage.ask("after", selector="device.attributes['gpu.nvidia.com'].index == 0")
        real.node.run([GPUDRA, "cordon", host.name, "1"])
        wait_for(lambda: stage.place("after"), "the second allocation")
        print(f"Allocated after {time.monotonic() - began:.0f} s")
        wait_for(lambda: offered() == ["gpu-0"], "the cordon", timeout=began + 60 - time.monotonic())
        print(f"Withdrawn after {time.monotonic() - began:.0f} s")

        assert SILENCE in host.agent.log()
        assert SILENCE in controller.log()
        assert controller.log().count("Watching for immediate claims") == 1
