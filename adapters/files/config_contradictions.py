"""What a config asks for that no node could do, whatever its cards."""

from collections.abc import Iterator

from adapters.files.config_schema import CardRule, ConfigFile
from core.documents import Fault
from core.offering.architectures import Abilities


def contradictions(file: ConfigFile) -> Iterator[Fault]:
    for position, rule in enumerate(file.gpus or ()):
        yield from _of_rule(position, rule)
    most = Abilities().most_mps_clients
    for position, entry in enumerate(file.sharing.mps.resources if file.sharing and file.sharing.mps else ()):
        if entry.replicas > most:
            path = "sharing", "mps", "resources", position, "replicas"
            yield Fault(path, f"is more than the {most} clients that MPS serves", f"Use {most} or fewer")


def _of_rule(position: int, rule: CardRule) -> Iterator[Fault]:
    wishes = {"mig": rule.mig == "dynamic", "shareBy": rule.share_by is not None}
    if rule.api == "device-plugin":
        for key in (key for key, wished in wishes.items() if wished):
            yield Fault(
                ("gpus", position, key), "has no effect under the device-plugin API", "Use `api: dra`"
            )
    elif all(wishes.values()):
        complaint = "has no effect on a card that is partitioned on demand"
        yield Fault(("gpus", position, "shareBy"), complaint, "Remove it, or remove `mig: dynamic`")
