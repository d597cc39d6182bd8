"""Counts and times the kubelet's requests, under the names that NVIDIA's DRA driver uses."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from core.errors import Code, GpudraError
from core.model.resource_slice import DRIVER_NAME

# Finer buckets come before NVIDIA's nine, since a plain prepare ends far below the first of those.
_BUCKETS_SECONDS = (0.002, 0.005, 0.01, 0.025, *(0.05 * 2**step for step in range(9)))
_DRA_OPERATIONS = ("prepare", "unprepare")


class RequestMeter:
    def __init__(self, registry: CollectorRegistry) -> None:
        labels = ("driver", "operation")
        self._done = Counter("nvidia_dra_requests", "Requests that succeeded.", labels, registry=registry)
        self._in_flight = Gauge(
            "nvidia_dra_requests_inflight", "Requests in progress.", labels, registry=registry
        )
        self._duration = Histogram(
            "nvidia_dra_request_duration_seconds",
            "Time taken by each request.",
            labels,
            registry=registry,
            buckets=_BUCKETS_SECONDS,
        )
        self._errors = {
            operation: Counter(
                f"nvidia_dra_node_{operation}_errors",
                f"Claims that failed to {operation}.",
                ("driver", "error_type"),
                registry=registry,
            ).labels(DRIVER_NAME, f"{operation}_devices")
            for operation in _DRA_OPERATIONS
        }
        self._refusals = Counter(
            "gpudra_refusals",
            "Requests that failed, by error code.",
            ("operation", "code"),
            registry=registry,
        )
        self._series = cache(self._series_of)
        for operation in _DRA_OPERATIONS:
            self._series(operation)

    @contextmanager
    def measure(self, operation: str) -> Iterator[None]:
        start, (done, in_flight, duration) = time.monotonic(), self._series(operation)
        in_flight.inc()
        try:
            yield
        except Exception as error:
            code = error.problem.code if isinstance(error, GpudraError) else Code.INTERNAL_ERROR
            self._refusals.labels(operation, code).inc()
            if operation in self._errors:
                self._errors[operation].inc()
            raise
        else:
            done.inc()
        finally:
            in_flight.dec()
            duration.observe(time.monotonic() - start)

    def _series_of(self, operation: str) -> tuple[Counter, Gauge, Histogram]:
        labels = DRIVER_NAME, operation
        return self._done.labels(*labels), self._in_flight.labels(*labels), self._duration.labels(*labels)
