"""Every loop of the node agent, in starting order. docs/development/architecture.md explains them.

Production runs this table on threads. The embedded cluster and the tests step through the same one.
"""

import logging
from collections.abc import Callable
from typing import Protocol

from adapters.k8s.node.events import ApiEventRecorder
from core.concurrency import Trigger
from core.errors import Problem
from core.node.config_manager import ConfigManager
from gpudra.node_agent.services import NodeServices
from gpudra.runner.loop import GpuLoop, Impact, Loop, Table

_log = logging.getLogger(__name__)

# After a reboot the kubelet prepares as soon as we register, and retries a failure only a minute later.
_FIRST_LOOK_SECONDS = 10


class Connections(Protocol):
    """The agent's long-lived connections. In memory there are none, and each wait is a look instead."""

    @property
    def xid_wait_seconds(self) -> float: ...

    @property
    def machine_type(self) -> str | None: ...

    @property
    def is_registered(self) -> bool:
        """Whether the kubelet has registered the DRA driver."""

    def serve_dra(self, wanted: bool) -> None:
        """Serve the kubelet's DRA sockets, or stop serving them."""

    def watch_slices(self) -> None: ...

    def stream_health(self) -> None:
        """Send the devices' health to the kubelet now."""

    def inspect_host(self) -> None: ...

    def warnings(self) -> list[Problem]:
        """Return what is wrong with the host."""

    def why_unregistered(self) -> Problem | None: ...

    def check_liveness(self) -> Problem | None:
        """Return why the agent's own socket does not answer."""

    def close(self, withdraw: bool) -> None:
        """Stop serving. With `withdraw`, leave no slices, so that new pods wait for the next agent."""


def node_loops(watch: Callable[[], object], report: Callable[[], None], recorder: ApiEventRecorder) -> Table:
    """These run from the start of the process, even while no agent can.

    A report that told of their failures would change with each failed write of it, and so ask for another.
    """
    reported = Trigger.NODE, Trigger.CONFIG, Trigger.INVENTORY, Trigger.HOLDERS, Trigger.ALLOCATABLE
    return (
        Loop("watch the Node", watch, interval=1, is_watch=True, is_in_report=False),
        Loop("report on the Node", report, triggers={*reported, Trigger.PROBLEMS}, is_in_report=False),
        Loop("send Events", recorder.flush, triggers={Trigger.EVENT}, is_in_report=False),
    )


def agent_loops(
    services: NodeServices, connections: Connections, look_for_stalls: Callable[[], None]
) -> Table:
    return (
        *_observing(services),
        *_judging_health(services, connections),
        *_offering(services),
        *_announcing(services, connections),
        *_following_holders(services, connections),
        Loop("inspect the host", connections.inspect_host, 15, {Trigger.NODE, Trigger.ALLOCATABLE}),
        Loop("look for stalled loops", look_for_stalls, interval=30),
    )


def _observing(services: NodeServices) -> Table:
    pause, discovery = services.driver_pause, services.discovery
    return (
        Loop(
            "follow the GPU Operator",
            pause.follow,
            interval=lambda: 1 if pause.is_closing else None,
            triggers={Trigger.NODE},
            # A paused driver must not be opened, but an API server that is down must not hold the start up.
            start_wait_seconds=3,
        ),
        Loop(
            "read the config",
            services.config_manager.refresh,
            interval=2,
            triggers={Trigger.NODE},
            start_wait_seconds=_FIRST_LOOK_SECONDS,
            need=Impact.READINESS,
        ),
        Loop(
            "ask the container runtime",
            services.runtime.refresh,
            interval=10,
            triggers={Trigger.NODE},
            start_wait_seconds=_FIRST_LOOK_SECONDS,
        ),
        Loop(
            "survey the GPUs",
            discovery.refresh,
            interval=lambda: 3 if discovery.inventory.is_unsettled else 20,
            triggers={Trigger.HARDWARE},
            start_wait_seconds=_FIRST_LOOK_SECONDS,
            need=Impact.READINESS,
        ),
    )


def _judging_health(services: NodeServices, connections: Connections) -> Table:
    """These come before anything is offered, so that no faulty GPU ever is."""
    monitor, wait_seconds = services.monitor, connections.xid_wait_seconds

    def listen() -> None:
        for xid in monitor.listen(wait_seconds):
            _log.info("%s reported Xid %d", xid.uuid, xid.number)

    return (
        Loop(
            "listen for Xids",
            listen,
            interval=0 if wait_seconds else 1,
            triggers={Trigger.HARDWARE},
            is_watch=True,
        ),
        Loop("judge unlocated Xids", monitor.condemn_unlocated, monitor.seconds_until_overdue, {Trigger.XID}),
        Loop(
            "read the operator's orders",
            monitor.apply_overrides,
            triggers={Trigger.NODE, Trigger.INVENTORY},
            # Without the API server, the orders that were last seen hold.
            start_wait_seconds=1,
        ),
        Loop("store the GPUs' health", services.health_store.save, triggers={Trigger.HEALTH}),
        GpuLoop(
            "examine {}",
            services.discovery.names,
            monitor.examine,
            interval=monitor.seconds_until_examination,
            triggers={Trigger.XID, Trigger.INVENTORY, Trigger.RESET},
            # The kubelet's first prepares should find the verdicts, but a hung GPU must not keep them long.
            start_wait_seconds=0.5,
        ),
    )


def _offering(services: NodeServices) -> Table:
    advertisement, files, checkpoint_reconciler, worker = (
        services.advertisement,
        services.file_check,
        services.checkpoint_reconciler,
        services.gpu_worker,
    )
    sources = Trigger.INVENTORY, Trigger.CONFIG, Trigger.RUNTIME, Trigger.FILES, Trigger.HOLDERS
    return (
        Loop("ask who holds GPUs", services.holders.refresh, 5, start_wait_seconds=_FIRST_LOOK_SECONDS),
        Loop(
            "check the host's files",
            files.look,
            interval=files.seconds_until_due,
            triggers={Trigger.INVENTORY, Trigger.CONFIG, Trigger.PLAN},
            start_wait_seconds=_FIRST_LOOK_SECONDS,
        ),
        Loop(
            "finish cleaning up",
            checkpoint_reconciler.reconcile,
            interval=checkpoint_reconciler.seconds_until_due,
            triggers={Trigger.INVENTORY, Trigger.CONFIG},
            start_wait_seconds=3,
        ),
        Loop(
            "list what is on offer",
            advertisement.reconcile,
            interval=advertisement.seconds_until_due,
            triggers={*sources, Trigger.SET_UP, Trigger.REFUSAL},
            start_wait_seconds=_FIRST_LOOK_SECONDS,
            need=Impact.READINESS,
        ),
        GpuLoop(
            "set up {}",
            services.discovery.names,
            worker.work_on,
            interval=worker.seconds_until_due,
            triggers={Trigger.PLAN, Trigger.INVENTORY, Trigger.FILES, Trigger.STATUS_QUERY},
        ),
        Loop(
            "restore the claims that span GPUs",
            checkpoint_reconciler.restore_spanning,
            interval=checkpoint_reconciler.seconds_until_restoring,
            triggers={Trigger.RESTORE},
        ),
    )


def _announcing(services: NodeServices, connections: Connections) -> Table:
    advertising, census, publisher = services.advertising, services.share_counter, services.publisher
    config_manager = services.config_manager
    return (
        Loop(
            "advertise to the kubelet",
            advertising.reconcile,
            interval=advertising.seconds_until_due,
            triggers={Trigger.ALLOCATABLE},
            need=Impact.READINESS,
        ),
        Loop(
            "serve the kubelet",
            lambda: connections.serve_dra(serves_dra(config_manager)),
            interval=2,
            triggers={Trigger.CONFIG},
            need=Impact.DRA,
        ),
        Loop(
            "watch ResourceSlices",
            lambda: connections.watch_slices() if serves_dra(config_manager) else None,
            interval=1,
            is_watch=True,
        ),
        Loop(
            "count the claims of shared devices",
            census.refresh,
            interval=census.seconds_until_due,
            triggers={Trigger.ALLOCATABLE},
            start_wait_seconds=3,
            need=Impact.DRA,
        ),
        Loop(
            "publish ResourceSlices",
            lambda: publisher.publish(connections.is_registered),
            interval=publisher.seconds_to_retry,
            triggers={Trigger.ALLOCATABLE, Trigger.SHARES, Trigger.SLICES},
            need=Impact.DRA,
        ),
    )


def _following_holders(services: NodeServices, connections: Connections) -> Table:
    statuses, groups, discovery = services.claim_status_reporter, services.group_pods, services.discovery
    faults = {Trigger.INVENTORY, Trigger.ALLOCATABLE, Trigger.HOLDERS}
    return (
        Loop("stream the devices' health", connections.stream_health, triggers=faults),
        Loop("warn the holders of failed GPUs", services.health_reporter.warn_holders, triggers=faults),
        Loop("check what pods were granted", services.container_audit.audit, interval=2),
        Loop("sweep vanished claims", services.orphan_collector.sweep, interval=30),
        Loop(
            "write the status of claims",
            # Before the first survey every GPU would pass for a faulty one.
            lambda: statuses.reconcile() if discovery.has_surveyed else None,
            interval=statuses.seconds_until_due,
            triggers={Trigger.CLAIMS, Trigger.INVENTORY},
            # Pods start in bursts, which go first. And most claims are deallocated this soon after their
            # unprepare, which saves a write.
            delay_seconds=1,
        ),
        Loop(
            "find the pods of PodGroups",
            groups.refresh,
            interval=groups.seconds_until_due,
            triggers={Trigger.CLAIMS},
            delay_seconds=1,
        ),
    )


def serves_dra(config_manager: ConfigManager) -> bool:
    """DRA is served until it is known not to be, since pods must be able to end whatever else is wrong."""
    return config_manager.effective_config is None or config_manager.effective_config.dra_served
