"""Phrases that misfits and refusals share."""

from collections.abc import Sequence

_LONGEST_QUOTE = 200  # An Event holds 1 KiB, and a selector may have 10.
_MOST_FIELDS_TOLD = 3

LEAVE_TO_SCHEDULER = "let a real cluster's scheduler decide, as it does for all but immediate claims"
NARROW_ALL = "narrow the selectors or ask for a count, since each replica of a shared card counts as a device"


def name_claims(claims: Sequence[str]) -> str:
    return listed([f"claim {claim}" for claim in claims])


def name_request(claim: str, request: str) -> str:
    return f"{request} of claim {claim}"


def name_selector(expression: str, device_class: str | None) -> str:
    line = " ".join(expression.split())
    quoted = line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}..."
    return f"the selector `{quoted}`" + (f" of class {device_class}" if device_class else "")


def name_requests(requests: Sequence[tuple[str, str]]) -> str:
    first, *others = (name_request(claim, request) for claim, request in requests)
    if not others:
        return f"request {first}"
    if len(others) == 1 and requests[0][0] == requests[1][0]:
        return f"requests {requests[0][1]} and {others[0]}"
    return f"requests {first} and {others[0] if len(others) == 1 else f'{len(others)} others'}"


def name_fields(fields: Sequence[str]) -> str:
    return listed([f"`{name}`" for name in fields[:_MOST_FIELDS_TOLD]])


def sentence(clause: str) -> str:
    return clause if clause.startswith("gpudra") else clause[0].upper() + clause[1:]


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def devices(count: int) -> str:
    return f"{count} device" if count == 1 else f"{count} devices"


def are(count: int) -> str:
    return {0: "none is", 1: "1 is"}.get(count, f"{count} are")
