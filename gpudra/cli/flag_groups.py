"""Declares the flags that several commands take together, so that each command names a group once."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from core.model.config import MigPolicy
from core.node.config_manager import ConfigFlags
from gpudra.cli import options
from gpudra.settings import Settings

if TYPE_CHECKING:
    from gpudra.simulation.run import SimulationFlags

_CONFIG_FLAGS = ("config", "default_config", "api", "mig", "mig_strategy", "mig_layouts")


@dataclass(frozen=True)
class AgentFlags:
    """These flags of `gpudra run` also configure the agents of simulated nodes."""

    config: options.ConfigPath = None
    default_config: options.DefaultConfig = None
    api: options.ApiChoice = options.ApiFlag.AUTO
    mig: options.Mig = MigPolicy.STATIC
    mig_strategy: options.MigStrategyChoice = None
    mig_layouts: options.MigLayoutsPath = None
    strict_tuning: options.StrictTuning = False

    @property
    def settings(self) -> Settings:
        from gpudra.simulation.configs import with_held_configs

        settings = Settings(
            node_name="",
            strict_tuning=self.strict_tuning,
            config_path=self.config,
            config_flags=ConfigFlags(self.api.serving_api, self.mig, self.default_config),
            config_overrides={"migStrategy": self.mig_strategy} if self.mig_strategy else {},
            mig_layouts_path=self.mig_layouts,
        )
        return with_held_configs(settings)


@dataclass(frozen=True)
class FleetFlags:
    """These flags say which nodes a simulation has, and which release of Kubernetes."""

    nodes: options.SimulatedNodes = None
    label: options.NodeLabels = None
    fleet: options.FleetFiles = None
    cluster: options.CopyCluster = False
    kubeconfig: options.Kubeconfig = None
    context: options.Context = None
    kube_version: options.KubeVersion = None
    fail_node: options.FailNodes = None
    rehearse: options.Rehearse = False

    def simulating(
        self, files: Sequence[Path] | None, agent: AgentFlags, invocation: typer.Context, recursive: bool
    ) -> "SimulationFlags":
        from gpudra.simulation.run import SimulationFlags

        return SimulationFlags(
            files=files or (),
            nodes=self.nodes or (),
            fleet=self.fleet or (),
            cluster=self.cluster,
            kubeconfig=self.kubeconfig,
            context=self.context,
            kube_version=self.kube_version,
            settings=agent.settings,
            labels=self.label or (),
            failing_nodes=self.fail_node or (),
            rehearse=self.rehearse,
            config_flags_given=list(config_flags_given(invocation)),
            recursive=recursive,
        )


def config_flags_given(invocation: typer.Context) -> Iterator[str]:
    """Yield each flag that decides what a node offers, if it was typed or its variable is set."""
    for flag in (it for it in invocation.command.params if it.name in _CONFIG_FLAGS):
        source = invocation.get_parameter_source(flag.name or "")
        if source and source.name != "DEFAULT":
            yield flag.opts[0] if source.name == "COMMANDLINE" else f"${flag.envvar}"


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each field of its parameters that are dataclasses, such as AgentFlags.

    Typer has no groups of its own: it reads a command's signature, and passes every value by name.
    """
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {it.name: it.annotation for it in own if is_dataclass(it.annotation)}
    flags = [
        flag.replace(kind=flag.KEYWORD_ONLY)
        for it in own
        for flag in (inspect.signature(it.annotation).parameters.values() if it.name in groups else [it])
    ]

    @wraps(command)
    def with_flags(**values: object) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        command(**values)

    with_flags.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return with_flags
