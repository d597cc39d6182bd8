"""What the agent and the supervisor tell each other.

The two are upgraded apart, so a later format keeps these keys. It raises the version only when an older
supervisor would run the daemon wrongly, and that supervisor then refuses it.
"""

import json
from dataclasses import dataclass, replace
from typing import Any

from core.mps import MpsDaemon, MpsFailed
from core.problems import Problem

FORMAT_VERSION = 1
DAMAGE = (ValueError, KeyError, TypeError, RecursionError)


@dataclass(frozen=True)
class Site:
    """Where a real driver is, as both processes see it. The supervisor has no such setting to go stale."""

    driver_root: str
    host_root: str
    search_path: tuple[str, ...] = ()


@dataclass(frozen=True)
class Order:
    daemon: MpsDaemon
    site: Site | None
    """None for simulated cards."""
    boot_id: str
    epoch: str
    version: int = FORMAT_VERSION

    def stands(self, boot_id: str, epoch: str) -> bool:
        """After a reboot or a change of driver its cards may be other ones, and its clients are gone."""
        return (self.boot_id, self.epoch) == (boot_id, epoch)

    def is_like(self, other: "Order") -> bool:
        """Return whether a running daemon fulfils both. It has found its files, wherever it looked."""
        one, two = (replace(it, site=it.site and replace(it.site, search_path=())) for it in (self, other))
        return one == two


@dataclass(frozen=True)
class Request:
    order: Order
    token: str
    """A new one asks for a new status, without waiting out a back-off."""


@dataclass(frozen=True)
class Status:
    token: str
    problem: Problem | None


def encode_request(request: Request) -> bytes:
    order = request.order
    fields = {
        "daemon": _encode_daemon(order.daemon),
        "site": order.site and _encode_site(order.site),
        "boot_id": order.boot_id,
        "epoch": order.epoch,
        "version": order.version,
    }
    return json.dumps({"order": fields, "token": request.token}).encode()


def encode_status(status: Status) -> bytes:
    problem = status.problem
    fields = problem and {"code": problem.code, "cause": problem.cause, "remedy": problem.remedy}
    return json.dumps({"token": status.token, "problem": fields}).encode()


def decode_request(content: bytes) -> Request:
    request = json.loads(content)
    order = request["order"]
    site = order["site"] and _site(order["site"])
    return Request(
        Order(_daemon(order["daemon"]), site, order["boot_id"], order["epoch"], int(order["version"])),
        request["token"],
    )


def decode_status(content: bytes) -> Status:
    status = json.loads(content)
    problem = status["problem"]
    return Status(status["token"], problem and MpsFailed(problem["cause"], problem["remedy"]).problem)


def _encode_site(site: Site) -> dict[str, Any]:
    return {"driver_root": site.driver_root, "host_root": site.host_root, "search_path": site.search_path}


def _encode_daemon(daemon: MpsDaemon) -> dict[str, Any]:
    return {
        "name": daemon.name,
        "uuids": daemon.uuids,
        "thread_percentage": daemon.thread_percentage,
        "memory_limits": daemon.memory_limits,
        "multi_user": daemon.multi_user,
    }


def _site(fields: dict[str, Any]) -> Site:
    return Site(fields["driver_root"], fields["host_root"], tuple(fields.get("search_path", ())))


def _daemon(fields: dict[str, Any]) -> MpsDaemon:
    limits = tuple((uuid, int(limit)) for uuid, limit in fields["memory_limits"])
    return MpsDaemon(
        fields["name"], tuple(fields["uuids"]), fields["thread_percentage"], limits, fields["multi_user"]
    )
