"""The scheduler's search with no shortcuts and, on request, with the quirks of a release of Kubernetes."""

from collections import Counter
from enum import Enum
from functools import cache

from adapters.cel.selectors import CelSelectors
from core.errors import BadInput, Refusal
from core.scheduling.allocator.allocator import Allocator
from core.scheduling.allocator.counters import excess_capacity, share_of

SELECTORS = CelSelectors()
REFUSED = "refused"


class Quirk(Enum):
    """Where some release departs from later ones, or from the API's own description. gpudra follows none."""

    PARTIAL_POOLS = "it takes devices from an incomplete pool"
    REPEATS = "it gives one request several shares of one device"
    FORGETFUL_DISTINCT = "distinctAttribute remembers only the last value of each request"
    BLIND_DISTINCT = "distinctAttribute takes equal values of two devices for different"
    COUNTERS_PER_SHARE = "it charges a device's counters again for each share"
    COUNTER_LEAK = "it keeps the counters of a device that it tried and did not take"
    FREE_SHARES = "it does not charge the counters of a device that earlier claims share"
    UNCHECKED_ALL = "All overlooks the capacity that the pod's earlier requests took"
    STRAYING_ALL = "after one device, All in a later alternative carries on as the first alternative"


class Stop(Exception):
    pass


def value_of(device_id, device, attribute):
    domain, name = attribute.split("/")
    value = device.attributes.get(attribute, device.attributes.get(name) if domain == device_id[0] else None)
    return None if value is None else (type(value), value)


def tolerated(ask, device):
    return all(
        any(it.covers(taint) for it in ask.tolerations) for taint in device.taints if taint.blocks_scheduling
    )


class BruteForce:
    def __init__(self, case, quirks=(), order=None):
        """`order` lists the devices' IDs. By default it is that of 1.36, where earlier releases had none."""
        self.quirks, self.claim_specs, self.classes, self.usage = (
            quirks,
            case.claim_specs,
            case.classes,
            case.usage,
        )
        self.pools = sorted(case.pools, key=lambda pool: (pool.driver, pool.name))
        usable = [pool for pool in self.pools if pool.complete or Quirk.PARTIAL_POOLS in quirks]
        devices = {(pool.driver, pool.name, each.name): each for pool in usable for each in pool.devices}
        self.devices = {each: devices[each] for each in order or devices if each in devices}
        self.requests = [
            (n, request) for n, claim_spec in enumerate(self.claim_specs) for request in claim_spec.requests
        ]
        self.picks, self.seen, self.left = [], {}, Counter()
        self.selected = cache(self._selected)
        for pool in usable:
            self.left.update({(pool.driver, pool.name, *key): n for key, n in pool.counters.items()})
        for each, device in self.devices.items():
            self.left.update({(*each, name): amount for name, amount in device.capacity.items()})
            for _, result in self.usage.uses(each):
                self.left.subtract({(*each, name): amount for name, amount in result.consumed or ()})
            if self.usage.uses(each) and not (device.shareable and Quirk.FREE_SHARES in quirks):
                self.left.subtract(self._counters(each))

    def solve(self):
        """Each pick as its claim's place, its request and its device; or None, or REFUSED."""
        try:
            self.all = {
                a: self.everything(a) for _, r in self.requests for a in r.alternatives if not a.count
            }
            return [(number, ask.name, each) for number, ask, each in self.picks] if self._search(0) else None
        except (BadInput, Stop):
            return REFUSED

    def everything(self, ask):
        if not all(pool.complete for pool in self.pools):
            raise Stop
        return [each for each in self.devices if self.selected(ask, each) and self._has_capacity(ask, each)]

    def _selected(self, ask, each):
        chain = self.classes[ask.device_class].selectors + ask.selectors
        return all(SELECTORS.matches(expression, each[0], self.devices[each]) for expression in chain)

    def _search(self, depth):
        if depth == len(self.requests):
            return True
        return any(self._fill(depth, ask, []) for ask in self.requests[depth][1].alternatives)

    def _fill(self, depth, ask, chosen):
        number = self.requests[depth][0]
        if len(chosen) >= (ask.count or len(self.all[ask])):
            return bool(ask.count or self.all[ask]) and self._search(depth + 1)
        strays = not ask.count and Quirk.STRAYING_ALL in self.quirks
        then = self.requests[depth][1].alternatives[0] if strays else ask
        candidates = list(self.devices) if ask.count else [self.all[ask][len(chosen)]]
        for each in candidates:
            if self._in_use(number, ask, each) or not self.selected(ask, each):
                continue
            if each in chosen and Quirk.REPEATS not in self.quirks:
                continue
            if ask.count and not self._has_capacity(ask, each):
                continue
            if self._try(number, ask, each, lambda each=each: self._fill(depth, then, [*chosen, each])):
                return True
        return False

    def _try(self, number, ask, each, carry_on):
        device = self.devices[each]
        by_others = self.usage.uses(each) and Quirk.FREE_SHARES not in self.quirks
        paid = device.shareable and (by_others or any(pick[2] == each for pick in self.picks))
        counters = {} if paid and Quirk.COUNTERS_PER_SHARE not in self.quirks else self._counters(each)
        if any(self.left[key] < amount for key, amount in counters.items()):
            return False
        self.left.subtract(counters)
        allowed = tolerated(ask, device) and self._keeps_constraints(number, ask, each)
        roomy = Quirk.UNCHECKED_ALL in self.quirks or self._has_capacity(ask, each)
        if allowed and roomy and self._take(number, ask, each, carry_on):
            return True
        if Quirk.COUNTER_LEAK not in self.quirks or (allowed and not device.shareable):
            self.left.update(counters)
        return False

    def _take(self, number, ask, each, carry_on):
        share, values = self._share(ask, each), self._values(number, ask, each)
        self.picks.append((number, ask, each))
        self.left.subtract(share)
        self.seen |= values
        if carry_on():
            return True
        self.picks.pop()
        self.left.update(share)
        self._forget(values)
        return False

    def _forget(self, keys):
        self.seen = {key: value for key, value in self.seen.items() if key not in keys}

    def _in_use(self, number, ask, each):
        if self.devices[each].shareable:
            return False
        users = {user for user, _, picked in self.picks if picked == each}
        return number in users if ask.admin_access else bool(users or self.usage.uses(each))

    def _keeps_constraints(self, number, ask, each):
        values = self._values(number, ask, each)
        for place, ((_, constraint, _), value) in enumerate(values.items()):
            others = {seen for key, seen in self.seen.items() if key[:2] == (number, constraint)}
            if value is None or (value in others if constraint.distinct else others - {value}):
                if not ask.count:
                    raise Stop
                self._forget(list(values)[:place])
                return False
        return True

    def _values(self, number, ask, each):
        def key(constraint):
            forgetful = constraint.distinct and Quirk.FORGETFUL_DISTINCT in self.quirks
            return number, constraint, ask.name.split("/")[0] if forgetful else len(self.picks)

        def value(constraint):
            found = value_of(each, self.devices[each], constraint.attribute)
            blind = constraint.distinct and Quirk.BLIND_DISTINCT in self.quirks
            return (each, found) if blind and found else found

        binding = [it for it in self.claim_specs[number].constraints if it.covers(ask)]
        return {key(it): value(it) for it in binding}

    def _has_capacity(self, ask, each):
        if excess_capacity(self.devices[each], ask.capacity):
            return False
        return all(self.left[key] >= amount for key, amount in self._share(ask, each).items())

    def _share(self, ask, each):
        device = self.devices[each]
        return {(*each, name): n for name, n in share_of(device, ask.capacity)} if device.shareable else {}

    def _counters(self, each):
        return {(*each[:2], *key): amount for key, amount in self.devices[each].counters.items()}


def attempt(case, reverse=False):
    try:
        return Allocator(SELECTORS).allocate(case.claim_specs, case.classes, case.pools, case.usage, reverse)
    except Refusal:
        return REFUSED
