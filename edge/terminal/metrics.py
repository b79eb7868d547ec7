"""Counters and timings, and the small server behind /metrics and /healthz. Neither names anybody."""

import json
import socket
import threading
from collections import deque
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Literal

import numpy as np
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from edge.errors import ConfigError
from edge.terminal.config import MetricsSettings
from edge.terminal.events import Event

Health = Mapping[str, str | None]  # what is wrong with each part, or None
Timing = Literal["frame", "decision"]

BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0)
RECENT = 1000
MAX_CLIENTS = 8
_TIMINGS: dict[Timing, str] = {
    "frame": "Work on one frame.",
    "decision": "From the deciding frame's capture until the grant is logged and handed to the door.",
}


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._events = Counter("facelatch_events", "Events.", ["type", "reason"], registry=registry)
        self._healthy = Gauge("facelatch_healthy", "1 while the part works.", ["part"], registry=registry)
        self._histograms = {
            name: Histogram(f"facelatch_{name}_seconds", meaning, buckets=BUCKETS_S, registry=registry)
            for name, meaning in _TIMINGS.items()
        }
        self._recent: dict[Timing, deque[float]] = {name: deque(maxlen=RECENT) for name in _TIMINGS}
        self._parts: set[str] = set()

    def count(self, event: Event) -> None:
        self._events.labels(event.type, event.reason).inc()

    def time(self, name: Timing, seconds: float) -> None:
        self._histograms[name].observe(seconds)
        self._recent[name].append(seconds)

    def latencies(self) -> dict[str, dict[str, float]]:
        """The median, 99th percentile and worst of the recent timings, in milliseconds."""
        recent = {name: list(timings) for name, timings in self._recent.items()}
        return {
            name: dict(zip(("p50", "p99", "max"), (1000 * np.percentile(times, (50, 99, 100))).tolist(), strict=True))
            for name, times in recent.items()
            if times
        }

    def exposition(self, health: Health) -> bytes:
        self._parts |= health.keys()
        for part in list(self._parts):
            self._healthy.labels(part).set(health.get(part) is None)
        return generate_latest(self._registry)


class MetricsServer(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, settings: MetricsSettings, metrics: Metrics, health: Callable[[], Health]) -> None:
        self.metrics, self.health = metrics, health
        self._clients = threading.BoundedSemaphore(MAX_CLIENTS)
        self.address_family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        try:
            super().__init__((settings.host, settings.port), _Handler)
        except OSError as error:
            place = f"{settings.host} port {settings.port}"
            raise ConfigError(f"cannot serve metrics on {place}: {error.strerror}; see [metrics]") from error
        self.port: int = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.1,), name="metrics", daemon=True).start()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._clients.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except ConnectionError:
            pass  # the client hung up
        finally:
            self._clients.release()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: MetricsServer
    timeout = 2

    def do_GET(self) -> None:
        path, health = self.path.partition("?")[0], self.server.health()
        if path == "/metrics":
            self._reply(HTTPStatus.OK, CONTENT_TYPE_LATEST, self.server.metrics.exposition(health))
        elif path == "/healthz":
            problems = {part: problem for part, problem in health.items() if problem}
            body = json.dumps({"healthy": not problems, "problems": problems}).encode()
            self._reply(HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK, "application/json", body)
        else:
            self._reply(HTTPStatus.NOT_FOUND, "text/plain", b"try /metrics or /healthz\n")

    def log_message(self, format: str, *args: Any) -> None:
        """A scrape every few seconds is not news."""

    def _reply(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
