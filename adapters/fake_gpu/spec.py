"""Reads a SPEC: `MODEL[:COUNT][@mig[=PROFILE/...]],...`, or the content of a file of custom cards."""

import difflib
import re
from dataclasses import replace

from adapters.fake_gpu.layout import MOST_CARDS, CardSpec
from adapters.fake_gpu.models import MODELS, Model
from core.problems import BadInput, Code

_ITEM = re.compile(r"(?P<model>[^:@]+)(?::\s*(?P<count>[0-9]{1,9})\s*)?(?P<mig>@mig(?:=(?P<profiles>.+))?)?")


def names_a_file(spec: str) -> bool:
    return spec.lower().endswith((".yaml", ".yml", ".json")) or ("/" in spec and "@" not in spec)


def parse_spec(spec: str) -> tuple[CardSpec, ...]:
    if spec.strip().lower() == "none":
        return ()
    return repeat([_parse_item(item.strip()) for item in spec.lower().strip(", \t\r\n").split(",")])


def repeat(groups: list[tuple[CardSpec, int]]) -> tuple[CardSpec, ...]:
    if (total := sum(count for _, count in groups)) > MOST_CARDS:
        raise BadInput(
            Code.BAD_GPU_SPEC, f"{total} cards are too many for one node", f"Use at most {MOST_CARDS}"
        )
    return tuple(card for card, count in groups for _ in range(count))


def model_named(name: str) -> Model:
    typed = name.strip().lower()
    if model := MODELS.get(typed):
        return model
    alike = [known for known in MODELS if known.startswith(typed) or known in typed.split()]
    alike = alike or difflib.get_close_matches(typed, MODELS, 1)
    hint = f"Did you mean {' or '.join(alike)}? " if typed and alike else ""
    raise BadInput(
        Code.BAD_GPU_SPEC, f"There is no GPU model {name!r}", f"{hint}The models are {', '.join(MODELS)}"
    )


def _parse_item(item: str) -> tuple[CardSpec, int]:
    match = _ITEM.fullmatch(item)
    if not match:
        raise BadInput(
            Code.BAD_GPU_SPEC,
            f"{item!r} does not describe GPUs",
            "Write MODEL[:COUNT][@mig[=PROFILE/...]], such as p4:4 or t4,h100:2",
        )
    card = CardSpec(model_named(match["model"].strip()))
    if match["mig"]:
        card = replace(card, mig_profiles=tuple(match["profiles"].split("/")) if match["profiles"] else ())
    return card, int(match["count"] or 1)
