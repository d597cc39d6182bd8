import pytest
from pytest_bdd import scenarios

pytestmark = pytest.mark.cluster

scenarios(".")
