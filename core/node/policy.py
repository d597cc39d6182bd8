"""Keeps the right config in force as the node's label and the files change, and the last good one if not."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from core.cards import Card
from core.config import Config, MigLayout, Rule
from core.devices import Feature
from core.node.config_choice import CONFIG_LABEL, choose_config
from core.ports.cluster import NodeView, Reporter
from core.ports.configs import Configs
from core.problems import GpudraError, Problem, Unreachable
from core.report import Door
from core.slice_support import SliceSupport


@dataclass(frozen=True)
class PolicyFlags:
    api: Door | None = None
    """None stands for `auto`."""
    mig: MigLayout = MigLayout.STATIC
    default_config: str | None = None
    fallbacks: tuple[str, ...] = ("named", "single")


@dataclass(frozen=True)
class Policy:
    config: Config
    door: Door
    reason: str
    mig: MigLayout
    dra_served: bool
    server: SliceSupport | None = None
    """None until known. Nothing is published before then."""

    def has(self, feature: Feature) -> bool:
        return self.server is None or feature in self.server.usable

    def rule_for(self, card: Card) -> Rule:
        return next((rule for rule in self.config.rules if _meets(card, rule)), Rule())

    def door_of(self, card: Card) -> Door:
        return self.rule_for(card).api or self.door


def matches(pattern: str, name: str) -> bool:
    # fnmatch would read the brackets in a product's name as a pattern.
    return fnmatchcase(name.lower(), re.sub(r"([?\[])", r"[\1]", pattern.lower()))


def _meets(card: Card, rule: Rule) -> bool:
    return (
        rule.index in (None, card.index)
        and (rule.uuid is None or rule.uuid.lower() == card.uuid.lower())
        and (rule.product is None or matches(rule.product, card.product_name or ""))
    )


def choose_door(flag: Door | None, config: Config, dra_served: bool) -> tuple[Door, str]:
    """The API for cards that have no rule of their own, and the reason for it."""
    if flag:
        return flag, f"{flag}, because of --api"
    if config.has_plugin_keys:
        return Door.DEVICE_PLUGIN, "device-plugin, because the config has `flags`, `sharing` or `resources`"
    if not dra_served:
        return Door.DEVICE_PLUGIN, "device-plugin, because the cluster has no DRA"
    return Door.DRA, "dra, because the cluster has it and the config has none of the device plugin's keys"


class PolicyKeeper:
    def __init__(self, flags: PolicyFlags, configs: Configs, node: NodeView, reporter: Reporter) -> None:
        self._flags = flags
        self._configs = configs
        self._node = node
        self._reporter = reporter
        self._server: SliceSupport | None = None
        self.policy: Policy | None = None
        """None until one could be had. The node offers nothing meanwhile."""
        self.available: tuple[str, ...] = ()
        self.fault: Problem | None = None
        """Why the config that should be in force is not."""
        self.on_change: Callable[[], None] = lambda: None

    def refresh(self) -> None:
        before = self.policy, self.available, self.fault
        try:
            policy = self._wanted()
        except GpudraError as error:
            self._keep_last_good(error.problem)
        else:
            if not self.policy or policy.config != self.policy.config:
                for warning in policy.config.warnings:
                    self._reporter.warn_node(warning)
            self.policy, self.fault = policy, None
        if before != (self.policy, self.available, self.fault):
            self.on_change()

    def learn(self, server: SliceSupport) -> None:
        self._server = server
        if (policy := self.policy) and policy.server != server:
            self.policy = replace(policy, server=server)
            self.on_change()

    def door_of(self, card: Card) -> Door | None:
        return policy.door_of(card) if (policy := self.policy) else None

    def _wanted(self) -> Policy:
        names, name = self._configs.names(), None
        self.available = names or ()
        if names is not None:
            label = self._node.labels().get(CONFIG_LABEL)
            name = choose_config(names, label, self._flags.default_config, self._flags.fallbacks)
        config = self._configs.load(name)
        dra_served = self._dra_served(needed=not self._flags.api and not config.has_plugin_keys)
        door, reason = choose_door(self._flags.api, config, dra_served)
        return Policy(config, door, reason, self._flags.mig, dra_served, self._server)

    def _dra_served(self, needed: bool) -> bool:
        """Unless the choice of API hangs on it, an API server that is down holds nothing up."""
        with suppress(*() if needed else (Unreachable,)):
            return self._node.serves_dra()
        return self.policy.dra_served if self.policy else True

    def _keep_last_good(self, problem: Problem) -> None:
        if self.policy:
            kept = self.policy.config.name or "the built-in defaults"
            problem = replace(problem, cause=f"{problem.cause}; the node keeps what it last had from {kept}")
        if problem != self.fault:
            self._reporter.warn_node(problem)
        self.fault = problem
