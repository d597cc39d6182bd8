"""This check holds the slices of sixteen H100s, partitioned on demand, to the rules of a pool."""

from adapters.k8s.codecs.resource_slices import pools_by_node

DEVICES_PER_GPU = 26


def assert_one_valid_pool(slices):
    """What no API server checks, since it sees one slice at a time."""
    specs = [body["spec"] for body in slices]
    listed = (device["name"] for spec in specs for device in spec.get("devices") or ())
    names = [name for name in listed if not name.startswith("placeholder-")]
    sets = [each["name"] for spec in specs for each in spec.get("sharedCounters") or ()]
    assert (len(names), len(sets)) == (len(set(names)), len(set(sets))) == (16 * DEVICES_PER_GPU, 16)
    assert {(spec["pool"]["generation"], spec["pool"]["resourceSliceCount"]) for spec in specs} == {
        (specs[0]["pool"]["generation"], len(specs))
    }
    ((pool,),) = pools_by_node(slices).values()
    drawn = (device.counters for device in pool.devices if device.name in names)
    assert all(counters and counters.keys() <= pool.counters.keys() for counters in drawn)
