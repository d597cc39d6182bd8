"""Keeps the right config in force as the node's label and the files change, and the last good one if not."""

import re
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from core.cards import Card
from core.config import Config, MigLayout, Rule, StoredConfig
from core.devices import Feature
from core.node.config_choice import CONFIG_LABEL, choose_config
from core.node.news import warn_of_new
from core.ports.cluster import NodeView, Reporter
from core.ports.configs import Configs, LastGoodConfig
from core.problems import Code, GpudraError, Problem, Unreachable
from core.report import Door
from core.slice_support import SliceSupport
from core.triggers import Trigger, Triggers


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
    """One thread at a time calls `refresh`. Any thread may call the rest."""

    def __init__(
        self,
        flags: PolicyFlags,
        configs: Configs,
        stored: LastGoodConfig,
        node: NodeView,
        reporter: Reporter,
        triggers: Triggers,
    ) -> None:
        self._flags = flags
        self._configs = configs
        self._stored = stored
        self._node = node
        self._reporter = reporter
        self._triggers = triggers
        self._lock = threading.Lock()
        self._server: SliceSupport | None = None
        self._last_good: Config | None = None
        self.policy: Policy | None = None
        """None until one could be had. The node offers nothing meanwhile."""
        self.available: tuple[str, ...] = ()
        self.fault: Problem | None = None
        """Why the config that should be in force is not."""

    def refresh(self) -> None:
        before = self.policy, self.available, self.fault
        told = self._problems()
        try:
            self._enforce(self._current())
            self.fault = None
        except GpudraError as error:
            self.fault = self._fall_back(error.problem)
        warn_of_new(self._reporter, self._problems(), told)
        if before != (self.policy, self.available, self.fault):
            self._triggers.fire(Trigger.POLICY)

    def learn(self, server: SliceSupport) -> None:
        with self._lock:
            self._server = server
            if not self.policy or self.policy.server == server:
                return
            self.policy = replace(self.policy, server=server)
        self._triggers.fire(Trigger.POLICY)

    def door_of(self, card: Card) -> Door | None:
        return policy.door_of(card) if (policy := self.policy) else None

    def _problems(self) -> list[Problem]:
        return [*filter(None, [self.fault]), *(self.policy.config.warnings if self.policy else ())]

    def _current(self) -> Config:
        names, name = self._configs.names(), None
        self.available = names or ()
        if names is not None:
            label = self._node.labels().get(CONFIG_LABEL)
            name = choose_config(names, label, self._flags.default_config, self._flags.fallbacks)
        return self._configs.load(name)

    def _fall_back(self, problem: Problem) -> Problem:
        """Keep the last good config in force, if there is one. Returns the problem with what came of it."""
        try:
            if not (config := self._last_good or self._stored_config()):
                return problem
            kept = config.name or "the built-in defaults"
            self._enforce(config, _not_current(kept, problem))
        except GpudraError as error:
            outcome = f"the last good config cannot be used either: {error.problem.cause}"
        else:
            outcome = f"the node keeps what it last had from {kept}"
        return replace(problem, cause=f"{problem.cause}; {outcome}")

    def _stored_config(self) -> Config | None:
        stored = self._stored.load()
        return self._configs.parse(stored.name, stored.text) if stored else None

    def _enforce(self, config: Config, *warnings: Problem) -> None:
        dra_served = self._dra_served(needed=not self._flags.api and not config.has_plugin_keys)
        door, reason = choose_door(self._flags.api, config, dra_served)
        # It is stored first, so that no pod is promised a limit which the next agent might not know.
        try:
            self._stored.save(StoredConfig(config.name, config.text, dra_served))
        except Unreachable as error:
            warnings += (_not_stored(error.problem),)
        self._last_good = config
        if warnings:
            config = replace(config, warnings=(*warnings, *config.warnings))
        with self._lock:
            self.policy = Policy(config, door, reason, self._flags.mig, dra_served, self._server)

    def _dra_served(self, needed: bool) -> bool:
        """An API server that is down holds things up only if the API must be chosen and it never answered."""
        try:
            return self._node.serves_dra()
        except Unreachable:
            if self.policy:
                return self.policy.dra_served
            with suppress(GpudraError):
                if stored := self._stored.load():
                    return stored.dra_served
            if needed:
                raise
            return True


def _not_current(kept: str, why: Problem) -> Problem:
    cause = f"The node runs on its last good config ({kept}), not on the current one, because of {why.code}"
    return Problem(Code.CONFIG_NOT_CURRENT, cause, why.remedy)


def _not_stored(why: Problem) -> Problem:
    cause = f"The config is in force, but the next agent could not fall back on it: {why.cause}"
    return replace(why, cause=cause)
