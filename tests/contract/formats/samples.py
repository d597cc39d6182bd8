"""The samples in format_1/, which the code of the first release wrote. They must never be edited."""

import json
from pathlib import Path

SAMPLES = Path(__file__).with_name("format_1")


def sample(name):
    return json.loads((SAMPLES / name).read_bytes())


def values_by_path(value, above=""):
    if not isinstance(value, dict | list):
        return {above: value}
    inner = value.items() if isinstance(value, dict) else enumerate(value)
    return {path: leaf for key, it in inner for path, leaf in values_by_path(it, f"{above}/{key}").items()}


def key_paths(value, above=""):
    """Return the path of every key in a document. The items of a list share one."""
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, above)}
    if not isinstance(value, dict):
        return set()
    return {
        path for key, it in value.items() for path in (f"{above}/{key}", *key_paths(it, f"{above}/{key}"))
    }


def assert_has_keys_of(name, document):
    assert key_paths(sample(name)) <= key_paths(json.loads(json.dumps(document)))


def assert_has_values_of(name, document):
    assert values_by_path(sample(name)).items() <= values_by_path(document).items()
