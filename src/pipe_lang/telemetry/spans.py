"""Making a run's spans: one for the run, one for each entry, and one for each request served."""

import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from pipe_lang.core.masking import Masker
from pipe_lang.core.spans import Spans
from pipe_lang.core.trail_format import harmless
from pipe_lang.errors import PipeError, Refusal
from pipe_lang.telemetry.conventions import Shape, mcp_shape, shape_of
from pipe_lang.telemetry.delivery import Delivery

_CARRIED = ("traceparent", "tracestate")


class ExportedSpans(Spans):
    exporting = True

    def __init__(
        self,
        delivery: Delivery,
        script: str | None,
        masker: Masker,
    ) -> None:
        self._delivery = delivery
        self._masker = masker
        self._lock = threading.RLock()
        self._tracer = delivery.provider.get_tracer("pipe_lang")
        self._open: dict[Span, None] = {}
        self._made = 0
        self._closed = False
        name = harmless(f"pipe {script}" if script else "pipe", masker)
        outer = _context_in({key: os.environ.get(key.upper()) for key in _CARRIED})
        run = self._start(Shape(name, SpanKind.INTERNAL, {}), outer)
        self._current = ContextVar("span", default=set_span_in_context(run, Context()))  # noqa: B039

    def instant(self, entry: Mapping[str, Any]) -> None:
        with self._lock:
            self._end(self._start(shape_of(entry), self._current.get(), entry.get("seconds", 0)))

    def lasting(self, entry: Mapping[str, Any]) -> AbstractContextManager[None]:
        return self._around(shape_of(entry), self._current.get())

    def serving(
        self, method: str, version: str, params: Mapping[str, Any], caller: str = ""
    ) -> AbstractContextManager[None]:
        target = str(params.get("uri") or params.get("name") or "")
        target, version, caller = harmless([target, version, caller], self._masker)
        about = {"mcp.protocol.version": version} | ({"pipe.caller": caller} if caller else {})
        shape = mcp_shape(SpanKind.SERVER, method, target, about)
        # Not below the run's span: a server's would be one trace that never ends.
        return self._around(shape, _context_in(params.get("_meta")))

    def carrier(self) -> dict[str, str]:
        fields: dict[str, str] = {}
        TraceContextTextMapPropagator().inject(fields, self._current.get())
        return fields

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            for span in reversed(list(self._open)):
                self._end(span)
            self._closed = True
        self._delivery.finish(self._made)

    @contextmanager
    def _around(self, shape: Shape, parent: Context) -> Iterator[None]:
        outer, failure = self._current.get(), None
        with self._lock:
            span = self._start(shape, parent)
        try:
            self._current.set(set_span_in_context(span, Context()))
            yield
        except BaseException as error:
            failure = _error_type(error, shape)
            raise
        finally:
            self._current.set(outer)
            with self._lock:
                self._end(span, failure)

    def _start(self, shape: Shape, parent: Context, seconds_ago: float = 0) -> Span:
        began = time.time_ns() - int(seconds_ago * 1e9)
        span = self._tracer.start_span(
            shape.name, parent, shape.kind, shape.attributes, start_time=began
        )
        if "error.type" in shape.attributes:
            span.set_status(StatusCode.ERROR, shape.attributes.get("pipe.rule"))
        self._open[span] = None
        return span

    def _end(self, span: Span, failure: str | None = None) -> None:
        if self._closed:
            return
        del self._open[span]
        if failure:
            span.set_attribute("error.type", failure)
            span.set_status(StatusCode.ERROR)
        span.end()
        self._made += span.get_span_context().trace_flags.sampled


def _context_in(fields: object) -> Context:
    given = fields if isinstance(fields, dict) else {}
    carried = {key: given[key] for key in _CARRIED if isinstance(given.get(key), str)}
    return TraceContextTextMapPropagator().extract(carried, Context())


def _error_type(error: BaseException, shape: Shape) -> str:
    """Never the error's text, which may quote a tool's result."""
    if isinstance(error, Refusal):
        return "E_SANDBOX"
    is_tool = "gen_ai.tool.name" in shape.attributes
    return "tool_error" if is_tool and isinstance(error, PipeError) else "_OTHER"
