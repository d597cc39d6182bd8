import pytest


@pytest.fixture
def node(shared_node):
    main = shared_node("main")
    if main.release < (1, 34):
        pytest.skip(f"Kubernetes {main.version} has no consumable capacity, which these cases use")
    return main
