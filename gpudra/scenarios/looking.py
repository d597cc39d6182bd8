"""What steps look at. Each function asserts, so it belongs inside `world.eventually`."""

from adapters.k8s.api import EVENT, POD, Json, dig
from gpudra.scenarios.world import Host, World


def only_host(world: World) -> Host:
    assert len(world.hosts) == 1, f"this step needs a scenario of one node, not {len(world.hosts)}"
    return world.hosts[0]


def condition(pod: Json, name: str) -> str | None:
    """The phase would not do: it stays Running while a rebooted node cannot start the pod again."""
    return next((c["status"] for c in dig(pod, "status", "conditions") or () if c["type"] == name), None)


def running_pod(world: World, name: str) -> Json:
    """The name may be `namespace/name`."""
    namespace, _, bare = name.rpartition("/")
    pod = world.api.get(POD, bare, world.namespace_for(namespace) if namespace else world.namespace)
    assert condition(pod, "Ready") == "True", f"pod {name} is not running: {world.why_waiting(pod)}"
    return pod


def uuids_seen(world: World, pod_name: str, container: str | None = None) -> list[str]:
    pod = running_pod(world, pod_name)
    return world.gpus_seen(pod, container or pod["spec"]["containers"][0]["name"])


def products_seen(world: World, pod_name: str, container: str | None = None) -> list[str]:
    names = world.product_names()
    return [names.get(uuid, uuid) for uuid in uuids_seen(world, pod_name, container)]


def warnings_on(world: World, uid: str) -> list[Json]:
    """Only gpudra's own."""
    events = world.api.find(EVENT, fields={"involvedObject.uid": uid, "type": "Warning"})
    return [event for event in events if dig(event, "source", "component") == "gpudra"]


def listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]
