"""Phrases that misfits and refusals share."""

_LONGEST_QUOTE = 200  # An Event holds 1 KiB, and a selector may have 10.


def name_request(claim: str, request: str) -> str:
    return f"{request} of claim {claim}"


def name_selector(expression: str, device_class: str | None) -> str:
    line = " ".join(expression.split())
    quoted = line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}..."
    return f"the selector `{quoted}`" + (f" of class {device_class}" if device_class else "")


def devices(count: int) -> str:
    return f"{count} device" if count == 1 else f"{count} devices"


def are(count: int) -> str:
    return {0: "none is", 1: "1 is"}.get(count, f"{count} are")
