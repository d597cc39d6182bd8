"""A node's pods with a running total of their resources, so that placing one more need not add them up."""

from collections import Counter, UserDict

from core.explain.wants import Site, Tenant


class Tenants(UserDict[str, Tenant]):
    def __init__(self) -> None:
        super().__init__()
        self.charged = Counter[str]()

    def __setitem__(self, pod: str, tenant: Tenant) -> None:
        self.pop(pod, None)
        self.data[pod] = tenant
        self.charged.update({**tenant.through_dra, **tenant.from_node})

    def __delitem__(self, pod: str) -> None:
        tenant = self.data.pop(pod)
        self.charged.subtract({**tenant.through_dra, **tenant.from_node})


class CountedSite(Site):
    tenants: Tenants

    def room(self, resource: str) -> int:
        allocatable = self.allocatable.get(resource, 0)
        return allocatable and allocatable - self.tenants.charged[resource]
