"""The live client follows lists through their pages, and resumes watches."""

import json
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import pytest

from adapters.k8s.api import POD
from adapters.k8s.client import live
from adapters.k8s.client.http import Selection
from adapters.k8s.client.informer import Informer
from core.errors import Unreachable


def test_a_list_is_followed_through_its_pages(server, api):
    pages = [([1], {"continue": "next"}), (None, {"continue": "last"}), ([2], {})]
    server.answers = [(200, {"items": items, "metadata": metadata}) for items, metadata in pages]
    assert api.find(POD, fields={"spec.nodeName": "a"}) == [1, 2]
    assert "fieldSelector=spec.nodeName%3Da&continue=last" in server.requests[-1][1]


def test_a_watch_that_is_cut_gives_what_came_and_then_says_so(server, api):
    server.answers = [(200, b'{"type": "ADDED"}\n{"type": "DEL')]
    changes = api.changes(POD, Selection(), "1")
    assert next(changes) == {"type": "ADDED"}
    with pytest.raises(Unreachable):
        next(changes)


def stream(*events):
    lines = ({"type": change, "object": body} for change, body in events)
    return 200, "".join(f"{json.dumps(line)}\n" for line in lines).encode()


def at(version):
    return {"metadata": {"resourceVersion": version}}


def test_a_watch_is_resumed_without_a_list_until_the_server_has_forgotten_its_version(server, api, pauses):
    server.answers = [
        page(at("2"), resourceVersion="5"),
        stream(),
        stream(("MODIFIED", at("6")), ("BOOKMARK", at("9"))),
        (503, {}),
        (200, b'{"type": "DEL'),
        stream(("DELETED", at("10")), ("ERROR", {"code": 410})),
    ]
    seen = [(event["type"], event["object"]) for event in api.watch(POD, {})]
    assert seen == [("ADDED", at("2")), ("MODIFIED", at("6")), ("DELETED", at("10"))]
    asked = [parse_qs(urlsplit(path).query).get("resourceVersion") for _, path, _ in server.requests]
    assert asked == [None, ["5"], ["5"], ["9"], ["9"], ["9"]]


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([(200, b"<html>")] * 3, "not JSON"),
        ([(503, {})] * 3, "HTTP 503"),
        ([(403, {})], "ApiForbidden"),
        ([stream(("ERROR", {"code": 500, "message": "etcd is down"}))], "watch of pods: etcd is down"),
    ],
)
def test_a_watch_that_cannot_go_on_says_why(server, api, pauses, answers, message):
    server.answers = [page(), *answers]
    with pytest.raises(Unreachable, match=message):
        list(api.watch(POD, {}))
    assert len(server.requests) == 1 + len(answers)


def test_a_watch_that_keeps_ending_is_asked_for_once_a_second_and_ends_in_time(
    server, api, pauses, monkeypatch
):
    monkeypatch.setattr(live, "_RELIST_SECONDS", [4.5])
    server.answers = [page(), *[stream()] * 9]
    assert list(api.watch(POD, {})) == []
    assert len(server.requests) == 1 + 5


def test_each_page_is_counted_as_it_comes(server, api):
    counted = []
    api.on_page = lambda kind, objects: counted.append((kind, objects, len(server.requests)))
    server.answers = [(200, {"metadata": {"continue": "a"}, "items": [{}, {}]}), (200, {"metadata": {}})]
    api.find(POD)
    assert counted == [(POD, 2, 1), (POD, 0, 2)]


def page(*items, **metadata):
    return 200, {"items": items, "metadata": {"resourceVersion": "1", **metadata}}


EXPIRED = 410, {"reason": "Expired", "message": "The provided continue parameter is too old"}


def test_a_list_whose_page_token_expires_starts_again_and_at_last_does_without_pages(server, api):
    server.answers = [page("old", **{"continue": "a"}), EXPIRED] * 2 + [page("new")]
    assert api.find(POD, labels={"app": "a"}) == ["new"]
    paths = [path for _, path, _ in server.requests]
    assert paths[2] == paths[0]
    assert paths[4] == paths[0].replace("limit=500&", "") != paths[0]


def test_whoever_takes_pages_as_they_come_is_told_to_try_again(server, api):
    seen = []
    server.answers = [page("old", **{"continue": "a"}), EXPIRED]
    with closing(Informer(api, lambda _kind, body, _gone: seen.append(body))) as watches:
        with pytest.raises(Unreachable, match=r"too old\. Try again"):
            watches.add(POD, Selection())
        assert (seen, watches.kinds) == (["old"], set())
