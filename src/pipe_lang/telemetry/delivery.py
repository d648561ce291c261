"""Getting spans to the operator's collector. This is no effect of the program's, so no gate."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import (
    BatchSpanProcessor,
    ConsoleSpanExporter,
    SpanExporter,
    SpanExportResult,
)

# At the end of a run: how long a collector may stay silent, and how long it may take in all.
SILENT_SECONDS = 2.0
CLOSING_SECONDS = 6.0
# The SDK's own 2,048 would lose most of a loop over some thousand files.
QUEUE_LENGTH = 20_000


class _Counted(SpanExporter):
    def __init__(self, inner: SpanExporter) -> None:
        self.delivered = 0
        self._inner = inner

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = self._inner.export(spans)
        if result is SpanExportResult.SUCCESS:
            self.delivered += len(spans)
        return result

    def shutdown(self) -> None:
        self._inner.shutdown()


class Delivery:
    def __init__(self, exporters: set[str], warn: Callable[[str], None]) -> None:
        # Without a handler, Python prints the SDK's complaints with their tracebacks.
        if not (log := logging.getLogger("opentelemetry")).handlers:
            log.addHandler(logging.NullHandler())
        self._warn = warn
        self._exporters = [_Counted(_exporter(name)) for name in exporters]
        # Never the global provider: libraries would add spans that nothing has masked.
        self.provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
        length = None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else QUEUE_LENGTH
        for exporter in self._exporters:
            self.provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=length))

    def finish(self, made: int) -> None:
        """Wait for as long as spans are getting through, and say if some of `made` did not."""
        sending = threading.Thread(target=self.provider.shutdown, daemon=True)
        sending.start()
        deadline, seen = time.monotonic() + CLOSING_SECONDS, -1
        while sending.is_alive() and self._delivered > seen:
            seen = self._delivered
            sending.join(max(0, min(SILENT_SECONDS, deadline - time.monotonic())))
        if lost := made - self._delivered:
            self._warn(
                f"{lost} of {made} spans did not reach the collector; "
                "check that OTEL_EXPORTER_OTLP_ENDPOINT is up, takes OTLP and keeps pace"
            )

    @property
    def _delivered(self) -> int:
        return min(exporter.delivered for exporter in self._exporters)


def _resource() -> Resource:
    resource = Resource.create()
    named = not str(resource.attributes["service.name"]).startswith("unknown_service")
    return resource if named else resource.merge(Resource({"service.name": "pipe"}))


def _exporter(name: str) -> SpanExporter:
    if name == "console":
        # Standard output is the program's, and may be carrying MCP.
        return ConsoleSpanExporter(out=sys.stderr)
    if name != "otlp":
        raise ValueError(f"OTEL_TRACES_EXPORTER may be otlp, console or none, not '{name}'")
    protocol = (
        os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
        or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        or "http/protobuf"
    ).strip()
    if protocol not in ("http/protobuf", "grpc"):
        raise ValueError(f"the protocol may be http/protobuf or grpc, not '{protocol}'")
    package = f"opentelemetry.exporter.otlp.proto.{protocol.partition('/')[0]}"
    if protocol == "grpc" and not find_spec(package):
        raise ValueError("the protocol grpc needs opentelemetry-exporter-otlp-proto-grpc installed")
    exporter: SpanExporter = import_module(f"{package}.trace_exporter").OTLPSpanExporter()
    return exporter
