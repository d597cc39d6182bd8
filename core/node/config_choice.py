"""Which of several named configs a node uses. The order is that of NVIDIA's config manager."""

from collections.abc import Sequence

from core.problems import BadInput, Code

CONFIG_LABEL = "nvidia.com/device-plugin.config"
FALLBACKS = ("named", "single", "empty")

_DEFAULT_NAME = "default"


def read_fallbacks(text: str) -> tuple[str, ...]:
    fallbacks = tuple(text.replace(",", " ").split())
    for fallback in fallbacks:
        if fallback not in FALLBACKS:
            cause = f"{fallback!r} is not a fallback strategy"
            raise BadInput(Code.BAD_FLAG, cause, f"Use any of {', '.join(FALLBACKS)}")
    return fallbacks


def choose_config(
    names: Sequence[str], label: str | None, default: str | None, fallbacks: Sequence[str]
) -> str | None:
    """None stands for the built-in defaults. A name that was asked for never falls back on another."""
    if not names:
        raise BadInput(
            Code.CONFIG_NOT_FOUND,
            "The folder of configs is empty",
            "Add a config to the ConfigMap, or check the chart's config.name",
        )
    if label:
        return _asked_for(label, names, f"The node's label {CONFIG_LABEL}")
    if default:
        return _asked_for(default, names, "The default config (DEFAULT_CONFIG, the chart's config.default)")
    return _fall_back(names, fallbacks)


def _asked_for(name: str, names: Sequence[str], asker: str) -> str:
    if name in names:
        return name
    raise BadInput(
        Code.CONFIG_NOT_FOUND,
        f"{asker} names {name!r}, but the configs are {', '.join(sorted(names))}",
        "Name one of those, or add that config",
    )


def _fall_back(names: Sequence[str], fallbacks: Sequence[str]) -> str | None:
    for fallback in fallbacks:
        if fallback == "named" and _DEFAULT_NAME in names:
            return _DEFAULT_NAME
        if fallback == "single" and len(names) == 1:
            return names[0]
        if fallback == "empty":
            return None
    raise BadInput(
        Code.CONFIG_NOT_FOUND,
        f"Nothing says which config this node uses; the configs are {', '.join(sorted(names))}",
        f"Name one in the node's label {CONFIG_LABEL}, or in the chart's config.default",
    )
