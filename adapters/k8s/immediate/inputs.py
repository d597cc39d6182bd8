"""Hands the cluster's objects to the planner, and keeps as little of them as it can."""

import json
import logging
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence

from adapters.k8s.api import (
    CLAIM,
    CLAIM_TEMPLATE,
    DEVICE_CLASS,
    NODE,
    POD,
    SLICE,
    TAINT_RULE,
    Json,
    Kind,
    dig,
    ref_of,
)
from adapters.k8s.immediate.claims import decode_unscheduled, decode_watched, has_finished, mode_of
from adapters.k8s.pools import pools_by_node
from adapters.k8s.requests import decode_class
from adapters.k8s.taint_rules import decode_taint_rules
from core.devices import Pool, TaintRule
from core.immediate.notices import closed_node, is_immediate
from core.immediate.planner import Planner
from core.problems import Problem

_log = logging.getLogger(__name__)

# Claims come last, so that what is known to be taken is never older than the rest.
KINDS = (DEVICE_CLASS, NODE, SLICE, CLAIM_TEMPLATE, CLAIM)
UNSCHEDULED_POD = Kind("UnscheduledPod", POD.group, POD.plural)
"""Pods again, for a watch of its own that shows their specs."""


class Inputs:
    def __init__(self, planner: Planner, node_selector: str = "") -> None:
        """With a selector, it must be shown only the nodes that match."""
        self._planner = planner
        self._unseen = closed_node(f"does not match {node_selector}") if node_selector else None
        self._closed: dict[str, Problem | None] = {}
        # A pool is decoded from all its slices, so they are kept, but packed.
        self._slices: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self._stale_nodes: set[str] = set()
        self._rules: dict[str, list[TaintRule]] = {}
        self._rules_changed = False
        self._handlers: dict[Kind, Callable[[Json, bool], None]] = {
            DEVICE_CLASS: self._on_class,
            NODE: self._on_node,
            SLICE: self._on_slice,
            CLAIM_TEMPLATE: self._on_template,
            CLAIM: self._on_claim,
            POD: self._on_pod,
            UNSCHEDULED_POD: self._on_unscheduled_pod,
            TAINT_RULE: self._on_rule,
        }
        self.classes: dict[str, Json] = {}

    def see(self, kind: Kind, body: Json, gone: bool = False) -> None:
        self._handlers[kind](body, gone)

    def flush(self) -> None:
        """Decodes each changed node once, however many of its slices have changed."""
        if self._rules_changed:
            self._rules_changed = False
            self._planner.floor.set_rules(rule for rules in self._rules.values() for rule in rules)
        while self._stale_nodes:
            node = self._stale_nodes.pop()
            self._planner.floor.set_node(node, self._pools_of(node), self._closed.get(node, self._unseen))

    def _pools_of(self, node: str) -> Sequence[Pool]:
        slices = [json.loads(zlib.decompress(packed)) for packed in self._slices.get(node, {}).values()]
        try:
            return pools_by_node(slices).get(node, ())
        except Exception as error:  # Any driver may publish what a newer release allows.
            _log.warning("Node %s is passed over, as its slices cannot be read: %r", node, error)
            return ()

    def _on_class(self, body: Json, gone: bool) -> None:
        name = ref_of(body).name
        self.classes.pop(name, None)
        self.classes.update({} if gone else {name: body})
        self._planner.see_class(name, None if gone else decode_class(body))

    def _on_node(self, body: Json, gone: bool) -> None:
        name = ref_of(body).name
        before = self._closed.pop(name, self._unseen)
        self._closed.update({} if gone else {name: _why_closed(body)})
        if before != self._closed.get(name, self._unseen):
            self._stale_nodes.add(name)

    def _on_slice(self, body: Json, gone: bool) -> None:
        if not (node := body["spec"].get("nodeName")):
            return
        name = ref_of(body).name
        self._stale_nodes.add(node)
        self._slices[node].pop(name, None)
        if not gone:
            essence = {"metadata": {"name": name}, "spec": body["spec"]}
            self._slices[node][name] = zlib.compress(json.dumps(essence).encode(), level=1)
        elif not self._slices[node]:
            del self._slices[node]

    def _on_rule(self, body: Json, gone: bool) -> None:
        name, self._rules_changed = ref_of(body).name, True
        self._rules.pop(name, None)
        self._rules.update({} if gone else {name: decode_taint_rules([body])})

    def _on_template(self, body: Json, gone: bool) -> None:
        if not gone and is_immediate(mode_of(body) or ""):
            self._planner.new_templates.add(ref_of(body))

    def _on_claim(self, body: Json, gone: bool) -> None:
        if gone:
            self._planner.see_gone(str(ref_of(body)))
        else:
            self._planner.see(decode_watched(body))

    def _on_pod(self, body: Json, gone: bool) -> None:
        self._planner.see_pod(ref_of(body).uid, living=not gone and not has_finished(body))

    def _on_unscheduled_pod(self, body: Json, gone: bool) -> None:
        self._planner.outdated.see_pod(ref_of(body).uid, None if gone else decode_unscheduled(body))


def _why_closed(node: Json) -> Problem | None:
    if dig(node, "spec", "unschedulable"):
        return closed_node("is cordoned")
    conditions = {each["type"]: each["status"] for each in dig(node, "status", "conditions") or ()}
    return None if conditions.get("Ready", "True") == "True" else closed_node("is not ready")
