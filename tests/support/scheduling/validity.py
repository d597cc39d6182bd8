"""Checks a finished allocation against every rule, with no regard to how it was found."""

from core.scheduling.allocator.counters import excess_capacity, overbooked, share_of

from .brute_force import BruteForce, tolerated, value_of


def violations(case, allocations):
    """`allocations` has the results of each of the pod's claims."""
    node, usage, found = BruteForce(case), case.usage, set()
    if any(result.id not in node.devices for results in allocations for result in results):
        return {"a device that is not on offer"}
    for claim_spec, results in zip(case.claim_specs, allocations, strict=True):
        asks = {ask.name: ask for request in claim_spec.requests for ask in request.alternatives}
        picks = [(asks[result.request], result) for result in results]
        kept = _whole_claim(node, claim_spec, picks)
        for rules in (kept, *(_one_device(node, *pick) for pick in picks)):
            found.update(name for name, holds in rules.items() if not holds)
        usage.add(claim_spec.claim, results)
    return found | ({"overbooked"} if overbooked(case.pools, usage) else set())


def _one_device(node, ask, result):
    device = node.devices[result.id]
    able = not excess_capacity(device, ask.capacity)
    return {
        "selectors": node.selected(ask, result.id),
        "taints": tolerated(ask, device) and result.tolerations in (ask.tolerations, ()),  # 1.34 copies none.
        "admin access": result.admin_access == ask.admin_access,
        "capacity": able
        and result.consumed == (share_of(device, ask.capacity) if device.shareable else None),
    }


def _whole_claim(node, claim_spec, picks):
    chosen = {ask: [result.id for other, result in picks if other is ask] for ask, _ in picks}
    whole = [result.id for _, result in picks if result.consumed is None]
    return {
        "requests": [ask.name.split("/")[0] for ask in chosen] == [each.name for each in claim_spec.requests],
        "counts": all(len(ids) == (ask.count or len(node.everything(ask))) for ask, ids in chosen.items()),
        "repeats": all(len(set(ids)) == len(ids) for ids in (whole, *chosen.values())),
        "constraints": all(_keeps(node, constraint, picks) for constraint in claim_spec.constraints),
    }


def _keeps(node, constraint, picks):
    bound = [result.id for ask, result in picks if constraint.covers(ask)]
    values = {value_of(each, node.devices[each], constraint.attribute) for each in bound}
    return None not in values and len(values) == (len(bound) if constraint.distinct else min(len(bound), 1))


def as_picks(allocations):
    """In the form that BruteForce gives."""
    return [(number, each.request, each.id) for number, results in enumerate(allocations) for each in results]
