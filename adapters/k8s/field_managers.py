"""Who wrote each of an object's labels, as the API server records it in `metadata.managedFields`.

A write that changes a label makes the writer its only manager. One that repeats the value leaves no trace,
unless it is a server-side apply, which adds a manager.
"""

from collections import defaultdict
from collections.abc import Mapping

from adapters.k8s.api import Json, dig

GPUDRA = "gpudra"
"""This is also our User-Agent, from which the server takes the manager of a write that names none."""

_FIELD = "f:"


def label_managers(body: Json | None) -> dict[str, set[str]]:
    managers = defaultdict[str, set[str]](set)
    for entry in dig(body, "metadata", "managedFields") or ():
        for field in dig(entry, "fieldsV1", "f:metadata", "f:labels") or ():
            if field.startswith(_FIELD):
                managers[field.removeprefix(_FIELD)].add(entry.get("manager", ""))
    return dict(managers)


def managed_fields(managers: Mapping[str, set[str]]) -> list[Json]:
    """The entries from which `label_managers` reads these."""
    fields = defaultdict[str, Json](dict)
    for label, names in managers.items():
        for name in sorted(names):
            fields[name][_FIELD + label] = {}
    return [
        {"manager": name, "fieldsV1": {"f:metadata": {"f:labels": labels}}} for name, labels in fields.items()
    ]
