"""Keeps the account of one ResourceQuota, and words its refusals."""

from collections import Counter

from adapters.k8s.api import Json, dig, ref_of
from adapters.k8s.memory.quota_usage import Scope, Usage, amounts, format_billionths, is_in_scope, unstated
from core.errors import Code, Problem


class QuotaLedger:
    """Holds what a quota allows and what is used of it. Where a method takes a pod, None means a claim."""

    def __init__(self, body: Json) -> None:
        self.name = ref_of(body).name
        self.hard = amounts(dig(body, "spec", "hard"))
        self.used = Counter[str]()
        self.scopes = scopes_of(body)

    def covers(self, pod: Json | None) -> bool:
        """Return whether the quota counts it. A claim is in no scope."""
        return all(pod and is_in_scope(pod, scope) for scope in self.scopes)

    def charge(self, usage: Usage, sign: int = 1) -> None:
        for key in self.hard:
            self.used[key] += sign * usage.get(key, 0)

    def refusal(self, subject: str, usage: Usage, pod: Json | None) -> Problem | None:
        refuses = f"ResourceQuota {self.name} refuses {subject}"
        if pod and (missing := list(unstated(pod, self.hard))):
            keys, containers = (", ".join(dict.fromkeys(each)) for each in zip(*missing, strict=True))
            cause = f"{refuses}, which must specify {keys} for: {containers}"
            return Problem(Code.QUOTA_EXCEEDED, cause, "Set them, or add a LimitRange with defaults")
        exceeded = [
            f"{format_billionths(usage[key])} of {key}, "
            f"with {format_billionths(self.used[key])} used and {format_billionths(most)} allowed"
            for key, most in self.hard.items()
            if usage.get(key) and self.used[key] + usage[key] > most
        ]
        if not exceeded:
            return None
        cause = f"{refuses}, which asks for {', and '.join(exceeded)}"
        return Problem(Code.QUOTA_EXCEEDED, cause, "Raise the quota, or ask for less")


def scopes_of(quota: Json) -> list[Scope]:
    """Return the quota's scopes and its scope selector as one list of expressions."""
    plain = [{"scopeName": name, "operator": "Exists"} for name in dig(quota, "spec", "scopes") or ()]
    selected = dig(quota, "spec", "scopeSelector", "matchExpressions") or ()
    return [
        Scope(it["scopeName"], it["operator"], tuple(it.get("values") or ())) for it in (*plain, *selected)
    ]
