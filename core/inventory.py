"""What a node has, at one moment: its cards, their device names, and what each can do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from core.cards import Card, Driver, FaultyCard, Survey
from core.devices import card_name_of
from core.problems import Code, Problem, Refusal, refusal
from core.records import KnownCards


@dataclass(frozen=True)
class Gpu:
    """A card, with what the node knows beyond the card's own answers."""

    name: str
    card: Card
    time_slice_configurable: bool | None
    """None until the card has been tried."""


@dataclass(frozen=True)
class Inventory:
    driver: Driver | None
    gpus: tuple[Gpu, ...] = ()
    problems: tuple[Problem, ...] = ()
    """Why the node offers less than it might."""
    withdrawn: Mapping[str, Problem] = field(default_factory=dict)
    """By device name, why a card that is installed cannot be had."""
    faulty: tuple[tuple[str, FaultyCard], ...] = ()
    """Each with its device name, if it ever had one."""
    vacant: bool = False
    """The machine has no NVIDIA card, so that offering none is no fault."""

    @classmethod
    def without_driver(cls, problem: Problem) -> "Inventory":
        return cls(None, problems=(problem,))

    @property
    def offered(self) -> tuple[Gpu, ...]:
        return tuple(gpu for gpu in self.gpus if gpu.name not in self.withdrawn)

    def working_driver(self) -> Driver:
        if self.driver is None:
            raise refusal(self.problems[0])
        return self.driver

    def gpu_named(self, name: str) -> Gpu:
        """Also by the name of a replica. Raises the reason if there is no such card on offer."""
        self.working_driver()
        name = card_name_of(name)
        if problem := self.withdrawn.get(name):
            raise refusal(problem)
        if gpu := next((gpu for gpu in self.gpus if gpu.name == name), None):
            return gpu
        raise Refusal(
            Code.DEVICE_UNKNOWN,
            f"This node has no device {name}; it has {', '.join(gpu.name for gpu in self.offered) or 'none'}",
            "Delete the pod and its claim, so that they are allocated afresh",
        )


def take_inventory(survey: Survey, known: KnownCards) -> Inventory:
    """Every surveyed card must have a name in `known`."""
    gpus = tuple(
        Gpu(known.names[card.uuid], card, _probed(card, survey.driver, known)) for card in survey.cards
    )
    in_mig_mode = {gpu.name: _in_mig_mode(gpu.card) for gpu in gpus if gpu.card.mig_enabled}
    faulty = tuple((known.names.get(card.uuid or "", f"index-{card.index}"), card) for card in survey.faulty)
    problems = (*(card.problem for card in survey.faulty), *in_mig_mode.values())
    if not gpus and not problems:
        problems = (
            Problem(Code.NO_GPUS, "The NVIDIA driver reports no GPUs", "Check nvidia-smi on the node"),
        )
    return Inventory(
        survey.driver, gpus, problems, {name: card.problem for name, card in faulty} | in_mig_mode, faulty
    )


def name_cards(cards: Sequence[Card], names: Mapping[str, str]) -> dict[str, str]:
    """Add a name for each new card: gpu-<minor>, or the next free number if that ever meant another card."""
    named = dict(names)
    newcomers = [card for card in cards if card.uuid not in named]
    # Those whose own name is free go first, so that one clash does not rename its neighbours.
    for card in sorted(newcomers, key=lambda card: f"gpu-{card.minor}" in names.values()):
        candidates = (f"gpu-{number}" for number in count(card.minor))
        named[card.uuid] = next(name for name in candidates if name not in named.values())
    return named


def _probed(card: Card, driver: Driver, known: KnownCards) -> bool | None:
    probe = known.probes.get(card.uuid)
    if probe and (probe.product_name, probe.driver_version) == (card.product_name, driver.version):
        return probe.configurable
    return None


def _in_mig_mode(card: Card) -> Problem:
    return Problem(
        Code.GPU_IN_MIG_MODE,
        f"{card} is in MIG mode, and gpudra offers only whole cards",
        f"To use it, switch MIG off with `nvidia-smi -i {card.uuid} -mig 0`",
    )
