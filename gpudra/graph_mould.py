"""Many nodes' graphs from one container, whose copying would cost more than all the objects in it."""

from types import SimpleNamespace
from typing import cast

from dependency_injector import providers

from gpudra.graph import Adapters, NodeGraph
from gpudra.settings import Settings

_MOULD = NodeGraph()


def cast_graph(settings: Settings, adapters: Adapters) -> NodeGraph:
    """Like `node_graph`, for one thread only. Each provider of the result gives one fixed object."""
    graph, parts = SimpleNamespace(), _MOULD.providers
    try:
        with _MOULD.settings.override(settings), _MOULD.adapters.override(adapters):
            for name, provider in parts.items():
                made = providers.Object(provider())
                made.disable_async_mode()
                setattr(graph, name, made)
    finally:
        for provider in parts.values():
            if isinstance(provider, providers.Singleton):
                provider.reset()
    return cast(NodeGraph, graph)
