"""Makes up the small nodes on which one part of a config has its best chance."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import count, product

from core.cards import Card
from core.config import Config, MigLayout, MigStrategy, ResourcePattern, Rule
from core.node.policy import Policy, PolicyFlags, choose_door, matches
from core.offering.offers import Offer, mig_resource
from core.problems import Problem
from core.report import Door
from core.validation.findings import Budget
from core.validation.sample_cards import BEST_CARD, MOST_PARTITIONS, card_with_profile, divided, partitioned

_BEST = replace(BEST_CARD, product_name="any model")
_WITHOUT_MIG = replace(_BEST, mig_capable=False, mig_profiles=())
_BEFORE_VOLTA = replace(_WITHOUT_MIG, architecture="Pascal")
_MIG_RESOURCE = re.compile(r"nvidia\.com/mig-(?P<size>[^.]+\.[^-.]+)(?P<variant>.*)")


class Scope(Enum):
    """Each takes in fewer nodes than the one before."""

    ANY_FLAGS = auto()
    ANY_CARDS = auto()
    KNOWN_CARDS = auto()


@dataclass(frozen=True)
class SampleNode:
    card: Card
    config: Config
    door: Door
    mig: MigLayout

    @property
    def rule(self) -> Rule:
        return Policy(self.config, self.door, "", self.mig, dra_served=True).rule_for(self.card)

    def divide(self, config: Config, cards: int = 1) -> tuple[list[Offer], list[Problem]]:
        return divided([self.card] * cards, config, self.door, self.mig)


class SampleNodes:
    def __init__(self, config: Config, flags: PolicyFlags, models: Sequence[Card], budget: Budget) -> None:
        self._config = config
        self._flags = flags
        self._models = models
        self._budget = budget
        names = {name for it in config.replications if isinstance(it.devices, tuple) for name in it.devices}
        indexes = {name.partition(":")[0] for name in names} | {str(rule.index) for rule in config.rules}
        self._unnamed_index = next(index for index in count() if str(index) not in indexes)
        self._takes_some_partitions = any(":" in name or name.startswith("MIG-") for name in names) or any(
            isinstance(it.devices, int) for it in config.replications[:-1]
        )

    def under_rule(self, scope: Scope, position: int, rule: Rule) -> Iterator[SampleNode]:
        """Return nodes whose card is governed by `rule`, which stands in for the one at this position."""
        return self._nodes(scope, (*self._config.rules[:position], rule), "", "")

    def with_device(self, scope: Scope, resource: str, name: str) -> Iterator[SampleNode]:
        """Yield nodes whose card may be of this resource, and has this index or UUID unless it is empty."""
        rules = *self._config.rules, Rule()
        for end in range(len(rules), 0, -1):
            yield from self._nodes(scope, rules[:end], resource, name)

    def _nodes(self, scope: Scope, rules: Sequence[Rule], resource: str, name: str) -> Iterator[SampleNode]:
        """Yield nodes whose card the last of the rules governs."""
        last = rules[-1]
        self._budget.spend(1 + len(rules) // 16)
        # A rule without a wildcard can name a known model, and then no other card matches it.
        names_a_model = str(last.product).lower() in (str(it.product_name).lower() for it in self._models)
        if scope is Scope.KNOWN_CARDS or names_a_model:
            models = [it for it in self._models if matches(last.product or "*", it.product_name or "")]
            configs = [replace(self._config, rules=tuple(rules))]
        else:
            models, configs = self._conceivable(resource), self._whatever_the_product(rules, resource)
        # The first failure is the one shown, so the API that allows more comes first.
        doors = (Door.DEVICE_PLUGIN, Door.DRA) if resource else (Door.DRA, Door.DEVICE_PLUGIN)
        for card, config in product(self._forms(models, last, name), configs):
            for node in self._with_flags(scope, card, config, doors):
                self._budget.spend(1 + len(rules) // 16)
                if node.rule is config.rules[-1]:
                    yield node

    def _conceivable(self, resource: str) -> list[Card]:
        if not (found := _MIG_RESOURCE.fullmatch(resource)):
            return [_BEST, _WITHOUT_MIG, _BEFORE_VOLTA]
        # A known profile is the same part of any card that has it.
        cards = [it for it in self._models if resource in map(mig_resource, it.mig_profiles)]
        card = card_with_profile(found["size"] + re.sub(r"^\.", "+", found["variant"]))
        return [*(cards or ([replace(_BEST, mig_profiles=card.mig_profiles)] if card else ())), _BEST]

    def _whatever_the_product(self, rules: Sequence[Rule], resource: str) -> list[Config]:
        """Return the config as it acts on a card that has whichever product name suits it best."""
        certain = tuple(
            replace(it, product=None) for it in rules if it.product in (None, "*", rules[-1].product)
        )
        config = replace(self._config, rules=certain)
        plain = replace(config, patterns=tuple(it for it in config.patterns if it.pattern == "*"))
        to_it = (ResourcePattern("*", resource),)
        return [
            plain,
            *[replace(plain, patterns=to_it)] * _can_name(config.patterns, resource),
            *[replace(plain, mig_patterns=to_it)] * _can_name(config.mig_patterns, resource),
        ]

    def _forms(self, models: Sequence[Card], rule: Rule, name: str) -> Iterator[Card]:
        index, _, place = name.partition(":")
        uuid = name if name.startswith("GPU-") else rule.uuid or "GPU-"
        number = (
            int(index) if index.isdecimal() else self._unnamed_index if rule.index is None else rule.index
        )
        cards = [replace(model, index=number, uuid=uuid) for model in models]
        yield from cards
        for card, profile in ((it, profile) for it in cards for profile in it.mig_profiles):
            # With several, some are left after an earlier entry has taken one.
            sizes = (
                {min(int(place) + 1, MOST_PARTITIONS)}
                if place
                else {1, profile.most if self._takes_some_partitions else 1}
            )
            for parted in (partitioned(card, profile, size) for size in sorted(sizes)):
                first, *others = parted.partitions
                named = replace(first, uuid=name) if name.startswith("MIG-") else first
                yield replace(parted, partitions=(named, *others))

    def _with_flags(
        self, scope: Scope, card: Card, config: Config, doors: Sequence[Door]
    ) -> Iterator[SampleNode]:
        if scope is not Scope.ANY_FLAGS:
            door, _ = choose_door(self._flags.api, config, dra_served=True)
            yield SampleNode(card, config, door, self._flags.mig)
            return
        # A file that names no strategy leaves it to a flag.
        named = config.options.mig_strategy
        for door, strategy in product(doors, MigStrategy):
            if named in (MigStrategy.NONE, strategy):
                options = replace(config.options, mig_strategy=strategy)
                yield SampleNode(card, replace(config, options=options), door, MigLayout.STATIC)


def _can_name(patterns: Sequence[ResourcePattern], resource: str) -> bool:
    """The first pattern that matches wins, so none after `*` counts."""
    deciding = next((it for it in patterns if it.resource == resource or it.pattern == "*"), None)
    return deciding is not None and deciding.resource == resource
