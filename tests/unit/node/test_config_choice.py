import pytest

from core.errors import BadInput, Code
from core.node.config_manager import CONFIG_LABEL, choose_config, read_fallbacks

USUAL = ("named", "single")


@pytest.mark.parametrize(
    ("names", "label", "default", "fallbacks", "chosen"),
    [
        (["a", "b", "default"], "a", "b", USUAL, "a"),
        (["a", "b", "default"], "", "b", USUAL, "b"),
        (["a", "b", "default"], None, None, USUAL, "default"),
        (["a"], None, None, USUAL, "a"),
        (["a", "b"], None, None, (*USUAL, "empty"), None),
        (["default"], None, None, ("empty", "named"), None),
    ],
)
def test_the_label_then_the_default_then_the_fallbacks_decide(names, label, default, fallbacks, chosen):
    assert choose_config(names, label, default, fallbacks) == chosen


@pytest.mark.parametrize(
    ("names", "label", "default", "words"),
    [
        (["a", "default"], "c", "a", f"{CONFIG_LABEL} names 'c', but the configs are a, default"),
        (["a", "default"], None, "c", "config.default) names 'c'"),
        (["b", "a"], None, None, "the configs are a, b"),
        ([], None, None, "empty"),
    ],
)
def test_a_config_is_never_guessed(names, label, default, words):
    with pytest.raises(BadInput) as caught:
        choose_config(names, label, default, USUAL)
    assert caught.value.problem.code is Code.CONFIG_NOT_FOUND
    assert words in caught.value.problem.cause


def test_an_unknown_fallback_is_refused():
    with pytest.raises(BadInput, match="named, single, empty"):
        read_fallbacks("named, first")
