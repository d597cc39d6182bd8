"""`gpudra doctor`: checks a cluster, or this machine. It only reads."""

import socket
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from core.errors import BadInput, Code
from gpudra.backends import new_machine, real_gpus, simulated_gpus
from gpudra.cli import options
from gpudra.cli.options import Exit
from gpudra.settings import CDI_DIRECTORY, KUBELET_SOCKET, PLUGINS_DIRECTORY, DriverPaths, read_search_path

if TYPE_CHECKING:
    from core.diagnostics.doctor.findings import CheckResult


def doctor(
    context: typer.Context,
    kubeconfig: options.Kubeconfig = None,
    kube_context: options.Context = None,
    output: options.Output = options.Format.TEXT,
    local: Annotated[bool, Option("--local", help="Check this machine instead. Needs no cluster.")] = False,
    fake_gpus: options.FakeGpusFlag = None,
    host_driver_root: options.HostDriverRoot = Path("/"),
    container_driver_root: options.ContainerDriverRoot = None,
    driver_search_path: options.DriverSearchPath = None,
    host_root: Annotated[
        Path | None, Option(envvar="HOST_ROOT", help="Where this process sees the host's /. Default: /.")
    ] = None,
    hook_path: options.HookPath = None,
    cdi_root: options.CdiRoot = CDI_DIRECTORY,
    container_runtime_endpoint: options.RuntimeEndpoint = None,
) -> None:
    """Check an installation, and name each fault with its remedy. Changes nothing."""
    from gpudra.views.doctor import doctor_lines, report_on
    from gpudra.views.terminal import print_json, print_lines

    _refuse_idle_flags(context, local)
    if local:
        search_path, seen_at = read_search_path(driver_search_path), host_root or Path("/")
        paths = DriverPaths(
            host_driver_root.absolute(), container_driver_root, hook_path, seen_at, search_path
        )
        verdicts = _examine_machine(fake_gpus, paths, container_runtime_endpoint, cdi_root)
    else:
        verdicts = _examine_cluster(kubeconfig, kube_context)
    report = report_on(verdicts)
    if output is options.Format.JSON:
        print_json(report)
    else:
        print_lines(doctor_lines(report))
    raise typer.Exit(Exit.FINE if report["ok"] else Exit.NO)


def _refuse_idle_flags(context: typer.Context, local: bool) -> None:
    """Only those that were typed: an agent's pod has variables for both kinds."""
    of_cluster = ("kubeconfig", "kube_context")
    of_machine = (
        "fake_gpus",
        "host_driver_root",
        "container_driver_root",
        "driver_search_path",
        "host_root",
        "hook_path",
        "cdi_root",
        "container_runtime_endpoint",
    )
    for parameter in context.command.params:
        source = context.get_parameter_source(parameter.name or "")
        if (
            parameter.name in (of_cluster if local else of_machine)
            and source
            and source.name == "COMMANDLINE"
        ):
            cause = f"{parameter.opts[0]} has no effect {'with' if local else 'without'} --local"
            raise BadInput(
                Code.BAD_FLAG, cause, "Remove one of the two" if local else "Add --local, or remove it"
            )


def _examine_cluster(kubeconfig: str | None, context: str | None) -> dict[str, "CheckResult"]:
    from adapters.cel.selectors import CelSelectors
    from adapters.k8s.client.credentials import load_credentials
    from adapters.k8s.client.live import LiveApi, describe_server
    from adapters.k8s.controller.inputs import read_controller
    from adapters.k8s.readers.fleet import read_fleet
    from core.diagnostics.doctor.cluster import check_controller
    from core.diagnostics.doctor.examine import SOURCES, examine

    with closing(LiveApi(load_credentials(kubeconfig, context))) as api:
        verdicts = examine(read_fleet(api, SOURCES), describe_server(api), CelSelectors())
        return verdicts | {"controller": check_controller(read_controller(api))}


def _examine_machine(
    fake_gpus: str | None, paths: DriverPaths, endpoint: str | None, cdi_root: Path
) -> dict[str, "CheckResult"]:
    from adapters.disk.host import RuntimeHost, cdi_problem
    from adapters.grpc.cri import CriRuntime
    from core.diagnostics.doctor.examine import examine_machine

    if fake_gpus:
        gpus = simulated_gpus(new_machine(fake_gpus, socket.gethostname(), lambda: ""))
    else:
        gpus = real_gpus(paths, may_write=False)
    root = paths.host_seen_at or Path("/")
    host = RuntimeHost(root, endpoint, root / KUBELET_SOCKET.relative_to("/"), PLUGINS_DIRECTORY, cdi_root)
    with closing(gpus):
        return examine_machine(gpus, CriRuntime(host).describe_without_node, cdi_problem(root))
