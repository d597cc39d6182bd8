from types import SimpleNamespace

from adapters.k8s.api import NODE
from adapters.k8s.memory.store import MemoryApi
from adapters.k8s.own_node import OwnNode


def test_a_late_answer_to_our_own_patch_does_not_undo_what_the_watch_has_shown():
    api = MemoryApi("v1")
    api.create(NODE, {"metadata": {"name": "node"}})

    def overtaken_patch(*args):
        answer = api.patch(*args)
        cordoned = api.patch(NODE, "node", "", {"metadata": {"annotations": {"cordon": "fan"}}})
        node.watch(SimpleNamespace(watch=lambda *_: [{"type": "MODIFIED", "object": cordoned}]))
        return answer

    node = OwnNode(SimpleNamespace(get=api.get, patch=overtaken_patch), "node")
    node.mark({"report": "ready"})
    assert node.annotations() == {"report": "ready", "cordon": "fan"}
