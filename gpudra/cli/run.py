"""`gpudra run`: the node agent."""

import logging
import signal
import threading
from pathlib import Path
from typing import Annotated

from typer import Option

from core.problems import BadInput, Code
from gpudra.cli import options
from gpudra.logs import LogFormat, LogLevel, start_logging
from gpudra.settings import CDI_FOLDER, PLUGINS_FOLDER, REGISTRY_FOLDER, DriverPaths, Settings

_log = logging.getLogger(__name__)

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}


def run(
    node_name: Annotated[str, Option(envvar="NODE_NAME", help="This node's name in the cluster.")] = "",
    kubeconfig: options.Kubeconfig = None,
    fake_gpus: options.FakeGpus = None,
    strict_tuning: options.StrictTuning = False,
    cdi_root: Annotated[
        Path, Option(envvar="CDI_ROOT", help="Where the runtime reads CDI specs.")
    ] = CDI_FOLDER,
    host_driver_root: options.HostDriverRoot = Path("/"),
    container_driver_root: options.ContainerDriverRoot = None,
    nvidia_cdi_hook_path: Annotated[
        Path | None,
        Option(
            envvar="NVIDIA_CDI_HOOK_PATH",
            help="The host's nvidia-cdi-hook or nvidia-ctk. Default: look for it.",
        ),
    ] = None,
    kubelet_registrar_directory_path: Annotated[
        Path, Option(envvar="KUBELET_REGISTRAR_DIRECTORY_PATH", help="Where the kubelet looks for plugins.")
    ] = REGISTRY_FOLDER,
    plugins_folder: options.PluginsFolder = PLUGINS_FOLDER,
    log_format: Annotated[LogFormat, Option(envvar="LOG_FORMAT")] = LogFormat.TEXT,
    log_level: Annotated[LogLevel, Option(envvar="LOG_LEVEL")] = LogLevel.INFO,
) -> None:
    """Run the node agent, which offers this node's GPUs and prepares them for pods."""
    if not node_name:
        raise BadInput(Code.BAD_FLAG, "The node's name is not known", "Give --node-name, or set NODE_NAME")
    start_logging(log_format, log_level)
    settings = Settings(
        node_name=node_name,
        strict_tuning=strict_tuning,
        kubeconfig=kubeconfig,
        driver=DriverPaths(host_driver_root.absolute(), container_driver_root, nvidia_cdi_hook_path),
        cdi_folder=cdi_root,
        registry_folder=kubelet_registrar_directory_path.absolute(),
        plugins_folder=plugins_folder.absolute(),
    )
    _serve_until_stopped(settings, fake_gpus)


def _serve_until_stopped(settings: Settings, fake_gpus: str | None) -> None:
    from gpudra import environments

    agent = environments.simulated(settings, fake_gpus) if fake_gpus else environments.production(settings)
    _log.info(
        "Starting on %s, with %s", settings.node_name, f"simulated {fake_gpus}" if fake_gpus else "NVML"
    )
    stopped = threading.Event()
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: stopped.set())
    try:
        agent.start()
        stopped.wait()
        _log.info("Stopping")
    finally:
        agent.stop()
