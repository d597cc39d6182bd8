"""A real API server gives the verdicts that the in-memory one is held to."""

import pytest

from tests.support.k8s.validation_verdicts import FROM_1_35, ON_1_34, assert_verdicts

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize("real", ["main"], indirect=True)
def test_a_real_server_gives_the_same_verdicts(real):
    table = ON_1_34 if real.api.server_version().startswith("v1.34.") else FROM_1_35
    assert_verdicts(real.api, table, real.namespace)
