import pytest

from adapters.k8s.codecs.claim_specs import SHARED_CLASSES
from core.model.checkpoint import DeviceKind
from core.model.config import Sharing
from core.node.device_config.device_kinds import HANDLERS
from tests.support.sharing.nodes import ON_DEMAND, allocatable, node


def test_every_kind_has_a_handler():
    assert HANDLERS.keys() == set(DeviceKind)


def test_every_sharing_mode_has_a_device_class():
    assert SHARED_CLASSES.keys() == set(Sharing)


@pytest.mark.parametrize("kind", DeviceKind)
def test_a_device_is_published_and_held_as_its_own_kind(kind):
    """The hold's kind picks the handler that tears down what the device's handler has set up."""
    rig = node("h100", ON_DEMAND)
    name = next(it.device.name for it in allocatable(rig).offers if it.device.kind is kind)
    assert rig.published()[name].attributes["type"] == kind.value
    ref = rig.hold(name)
    assert [hold.kind for hold in rig.services.prepared_claims.get(ref.uid).holds] == [kind]
