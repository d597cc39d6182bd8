"""Steps about immediate claims, which hold their GPUs whether or not they have pods."""

from pytest_bdd import parsers

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, Json, dig, ref_of
from adapters.k8s.codecs.claims import allocated_devices, pods_of
from core.model.immediate_claim import FINALIZER, IMMEDIATE, MODE_ANNOTATION
from gpudra.scenarios import manifests
from gpudra.scenarios.catalog import given, then, when
from gpudra.scenarios.world import World, in_words, listed, require_told, warnings_on

_IMMEDIATE_CLAIM = parsers.re(
    r'an immediate claim "(?P<name>[^"]+)" (?:is made )?for (?P<count>\d+) GPUs?'
    r'(?: of the class "(?P<class_name>[^"]+)")?(?: where "(?P<selector>.+)")?'
)


def immediate_claim(name: str, spec: Json) -> Json:
    metadata = {"name": name, "annotations": {MODE_ANNOTATION: IMMEDIATE}}
    return {**manifests.claim(name, spec), "metadata": metadata}


@given(_IMMEDIATE_CLAIM, converters={"count": int})
@when(_IMMEDIATE_CLAIM, converters={"count": int})
def _an_immediate_claim(
    world: World, name: str, count: int, class_name: str | None, selector: str | None
) -> None:
    """Makes a ResourceClaim with the annotation that has it allocated at once."""
    spec = manifests.claim_spec(count, selector)
    if class_name:
        spec["devices"]["requests"][0]["exactly"]["deviceClassName"] = class_name
    world.apply([immediate_claim(name, spec)])


@when(parsers.parse('claim "{name}" is deleted'))
def _delete_claim(world: World, name: str) -> None:
    """Deletes the claim, and does not wait."""
    world.delete(CLAIM, name)


@then(parsers.re(r'claim "(?P<name>[^"]+)" holds "(?P<devices>[^"]+)"(?P<unused> for no pod)?'))
def _holds(world: World, name: str, devices: str, unused: str | None) -> None:
    """The controller holds exactly these devices for it. Names are comma-separated."""

    def check() -> None:
        claim = world.api.get(CLAIM, name, world.namespace)
        held = sorted(each.device for each in allocated_devices(claim))
        assert held == sorted(listed(devices)), (
            f"claim {name} holds {in_words(held, 'nothing')}, not {devices}"
        )
        assert FINALIZER in (claim["metadata"].get("finalizers") or ()), "the controller does not hold it"
        assert not (unused and pods_of(claim)), f"claim {name} is in use by {pods_of(claim)[0]}"

    world.eventually(check)


@then(parsers.parse('claim "{name}" is waiting, and is told "{text}"'))
def _is_waiting(world: World, name: str, text: str) -> None:
    """The claim is not allocated, and its Events contain this text."""

    def check() -> None:
        claim = world.api.get(CLAIM, name, world.namespace)
        assert dig(claim, "status", "allocation") is None, f"claim {name} is allocated"
        require_told(f"claim {name}", text, _warning_text(world, claim))

    world.eventually(check)


@then(parsers.parse('claim "{name}" is gone'))
def _claim_is_gone(world: World, name: str) -> None:
    """The claim is no longer in the API."""

    def check() -> None:
        assert not world.api.find(CLAIM, world.namespace, {"metadata.name": name}), (
            f"claim {name} is still there"
        )

    world.eventually(check)


@then(parsers.parse('template "{name}" is told "{text}"'))
def _template_is_told(world: World, name: str, text: str) -> None:
    """The Events of the ResourceClaimTemplate contain this text."""

    def check() -> None:
        template = world.api.get(CLAIM_TEMPLATE, name, world.namespace)
        require_told(f"template {name}", text, _warning_text(world, template))

    world.eventually(check)


def _warning_text(world: World, body: Json) -> str:
    return "\n".join(
        f"{event['reason']}: {event['message']}" for event in warnings_on(world, ref_of(body).uid)
    )
