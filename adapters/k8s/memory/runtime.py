"""The container runtime of a node in memory, which applies every CDI spec that it is asked for."""

from core.runtime import Runtime


class MemoryRuntime:
    def describe(self, node_says: str) -> Runtime:
        return Runtime(
            "simulated",
            cdi_enabled=True,
            reads_our_specs=True,
            handlers={"runc": False},
            default_handler="runc",
        )
