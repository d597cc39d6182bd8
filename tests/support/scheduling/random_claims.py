"""Claims for the nodes of cases.py."""

DRIVER = "gpu.example.com"
_OWN = f"device.attributes['{DRIVER}']"
_MEMORY = f"device.capacity['{DRIVER}'].memory"


def _selectors(*expressions):
    return {"selectors": [{"cel": {"expression": each}} for each in expressions]} if expressions else {}


CLASSES = {
    name: {"metadata": {"name": name}, "spec": _selectors(f"!has({_OWN}.decoy)", *expressions)}
    for name, expressions in {
        "random-any": [],
        "random-gpu": [f"device.driver == '{DRIVER}'"],
        "random-t4": [f"device.driver == '{DRIVER}'", f"{_OWN}.model == 't4'"],
    }.items()
}
SELECTORS = [
    f"{_OWN}.model in ['a100', 'h100']",
    f"has({_OWN}.numa) && {_OWN}.numa < 2",
    f"{_OWN}.numa != 1",  # Fails on a device that has none.
    f"{_OWN}.?size.orValue(1) == 1",
    f"{_OWN}.?size.orValue(2) > 1",
    f"{_OWN}.firmware.isGreaterThan(semver('1.9.5'))",
    f"cel.bind(memory, {_MEMORY}, memory.compareTo(quantity('8192Mi')) == 0)",
    "device.allowMultipleAllocations",
    "!device.allowMultipleAllocations",
    "!has(device.attributes['unknown.example.com'].model)",
    "size(device.capacity['unknown.example.com']) == 0 && !('unknown.example.com' in device.attributes)",
    "device.attributes['unknown.example.com'].model == 't4'",
]
TOLERATIONS = [
    {"operator": "Exists"},
    {"key": "xid", "operator": "Exists"},
    {"key": "xid", "value": "79"},
    {"key": "xid", "operator": "Exists", "effect": "NoExecute"},
    {"key": "drain", "effect": "NoSchedule"},
]
AMOUNTS = [
    *({"memory": amount} for amount in ("1Gi", "2500Mi", "4Gi", "5G", "7Gi", "10Gi")),
    {"shares": "2"},
    {"memory": "3Gi", "shares": "1"},
]
ATTRIBUTES = [
    *(f"{DRIVER}/{name}" for name in ("numa", "model", "uuid", "firmware")),
    "topology.example.com/root",
]


def any_claims(random, node):
    sizes = random.choice([[1], [1], [1], [2], [2], [3], [1, 1], [1, 1], [2, 1], [1, 1, 1]])
    return [
        {"metadata": {"name": f"{node}-{number}"}, "spec": {"devices": _any_claim(random, size)}}
        for number, size in enumerate(sizes)
    ]


def _any_claim(random, size):
    requests = [_any_request(random, name) for name in "abc"[:size]]
    names = [each["name"] for each in requests] + [
        f"{r['name']}/x" for r in requests if "firstAvailable" in r
    ]
    constraints = [
        {
            random.choice(["matchAttribute", "distinctAttribute"]): random.choice(ATTRIBUTES),
            "requests": random.sample(names, random.choice([0, random.randint(0, len(names))])),
        }
        for _ in range(random.choice([0, 0, 0, 1, 1, 2]))
    ]
    return {"requests": requests, "constraints": constraints}


def _any_request(random, name):
    if random.random() < 0.25:
        return {"name": name, "firstAvailable": [{"name": each} | _any_ask(random) for each in "xy"]}
    return {
        "name": name,
        "exactly": _any_ask(random) | ({"adminAccess": True} if random.random() < 0.12 else {}),
    }


def _any_ask(random):
    ask = {"deviceClassName": random.choice(["random-any"] + ["random-gpu"] * 5 + ["random-t4"])}
    ask |= random.choice([{}] * 7 + [{"count": 2}] * 3 + [{"count": 3}, {"allocationMode": "All"}])
    ask |= _selectors(*random.sample(SELECTORS, random.choice([0, 0, 0, 0, 0, 1, 1, 2])))
    if random.random() < 0.3:
        ask["tolerations"] = random.sample(TOLERATIONS, random.choice([1, 2]))
    if random.random() < 0.25:
        ask["capacity"] = {"requests": random.choice(AMOUNTS)}
    return ask
