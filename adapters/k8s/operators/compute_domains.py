"""Makes the claim template that NVIDIA's controller makes for a ComputeDomain.

Its pods then wait for the driver of IMEX channels, as on a cluster, and not for a missing template.
"""

from collections.abc import Iterator, Sequence

from adapters.k8s.api import CLAIM_TEMPLATE, DRA_GROUP, dig
from adapters.k8s.operators.objects import name_of, namespace_of, qualified_kind
from core.model.claim_spec import IMEX_CHANNEL_CLASS
from core.model.document import Document

_KIND = "ComputeDomain.resource.nvidia.com"


def channel_templates(documents: Sequence[Document]) -> Iterator[Document]:
    templates = (it.data for it in documents if it.data["kind"] == CLAIM_TEMPLATE.name)
    given = {(namespace_of(it), name_of(it)) for it in templates}
    for domain in (it for it in documents if qualified_kind(it.data) == _KIND):
        name = dig(domain.data, "spec", "channel", "resourceClaimTemplate", "name")
        if isinstance(name, str) and (namespace_of(domain.data), name) not in given:
            request = {"name": "channel", "exactly": {"deviceClassName": IMEX_CHANNEL_CLASS}}
            template = {
                "apiVersion": f"{DRA_GROUP}/v1",
                "kind": CLAIM_TEMPLATE.name,
                "metadata": {"name": name, "namespace": namespace_of(domain.data)},
                "spec": {"spec": {"devices": {"requests": [request]}}},
            }
            yield Document(f"{domain.source}, in ComputeDomain {name_of(domain.data)}", template)
