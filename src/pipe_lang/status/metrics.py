"""Prometheus metrics, counted from the entries that the gate makes for the trail."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from pipe_lang.core.spans import Spans
from pipe_lang.mcp.connections import Connections
from pipe_lang.runtime.context import Context

# A server or a program can make up names without end. Past so many, a label's value is OTHER.
MAX_VALUES = 200
OTHER = "(other)"
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics(Spans):
    """Stands between the gate and the run's spans. No label comes from an entry's `detail`."""

    exporting = True

    def __init__(self, context: Context, spans: Spans) -> None:
        self.registry = own = CollectorRegistry()
        self._context, self._spans = context, spans
        self._values: dict[str, set[str]] = {}
        self._naming = threading.Lock()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, registry=own)

        self._calls = counter("pipe_tool_calls", "Tool calls that have ended.", "tool", "outcome")
        self._refusals = counter("pipe_refusals", "Effects that the gate refused.", "event")
        self._requests = counter("pipe_model_requests", "Requests sent to a model.", "provider")
        self._dollars = counter("pipe_spend_dollars", "What they cost, in US dollars.", "provider")
        self._running = Gauge("pipe_tool_calls_in_flight", "Tool calls under way.", registry=own)
        self._seconds = Histogram(
            "pipe_tool_call_seconds",
            "How long tools ran.",
            ["tool"],
            buckets=_BUCKETS,
            registry=own,
        )
        ProcessCollector(registry=own)
        own.register(self)

    def instant(self, entry: Mapping[str, Any]) -> None:
        # The trail sums up a flood of refused clients, so `collect` asks the listeners for those.
        if entry["decision"] == "deny" and entry["event"] != "http_client":
            self._refusals.labels(self._bounded("event", entry["event"])).inc()
        elif "cost" in entry and "provider" in entry:
            provider = self._bounded("provider", entry["provider"])
            self._requests.labels(provider).inc()
            self._dollars.labels(provider).inc(entry["cost"] or 0)
        self._spans.instant(entry)

    def lasting(self, entry: Mapping[str, Any]) -> AbstractContextManager[None]:
        return self._timing(entry) if "tool" in entry else self._spans.lasting(entry)

    def collect(self) -> Iterator[Metric]:
        """What is read at each scrape, and not counted as it happens."""
        running: dict[str, int] = {}
        for connection in self._context.service(Connections).all:
            name = self._bounded(
                "server", self._context.task.masker.masked(connection.settings.name)
            )
            running[name] = running.get(name, 0) + sum(
                len(each.instances.running) for each in connection.with_callers
            )
        servers = GaugeMetricFamily(
            "pipe_server_instances", "Running instances of each MCP server.", labels=["server"]
        )
        for name, count in running.items():
            servers.add_metric([name], count)
        yield servers
        refused = sum(each.refused for each in list(self._context.serving) if each)
        yield CounterMetricFamily(
            "pipe_refused_clients", "HTTP requests turned away, as for a wrong token.", refused
        )

    @contextmanager
    def _timing(self, entry: Mapping[str, Any]) -> Iterator[None]:
        tool, outcome, began = self._bounded("tool", entry["tool"]), "ok", time.monotonic()
        try:
            with self._running.track_inprogress(), self._spans.lasting(entry):
                yield
        except BaseException as error:
            outcome = "failed" if isinstance(error, Exception) else "stopped"
            raise
        finally:
            self._seconds.labels(tool).observe(time.monotonic() - began)
            self._calls.labels(tool, outcome).inc()

    def _bounded(self, label: str, value: str) -> str:
        with self._naming:
            values = self._values.setdefault(label, set())
            if len(values) < MAX_VALUES:
                values.add(value)
            return value if value in values else OTHER
