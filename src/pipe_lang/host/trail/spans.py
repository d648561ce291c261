"""Whether the operator wants the trail's events as OpenTelemetry spans too."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from pipe_lang.host.masking import Masker

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class Spans:
    """Exports nothing. `host/trail/otel.py` has the subclass that does."""

    exporting = False

    def instant(self, entry: Mapping[str, Any]) -> None:
        """One span for an entry whose effect is over, or is not timed."""

    def lasting(self, entry: Mapping[str, Any]) -> AbstractContextManager[None]:
        """One span for an entry whose effect is the block. Spans made inside are its children."""
        return nullcontext()

    def serving(
        self, method: str, version: str, params: Mapping[str, Any]
    ) -> AbstractContextManager[None]:
        """The same for an MCP client's request, which goes on with the client's trace."""
        return nullcontext()

    def carrier(self) -> dict[str, str]:
        """The `_meta` fields with which an MCP server can go on with the current trace."""
        return {}

    def close(self) -> None:
        """Send what is left, without waiting long."""


def operators_spans(
    script: str | None,
    masker: Masker,
    warn: Callable[[str], None],
) -> Spans:
    """Reads the process's own environment, which nothing that a program does can change."""
    usual = "otlp" if any(os.environ.get(name) for name in _ENDPOINTS) else "none"
    chosen = (os.environ.get("OTEL_TRACES_EXPORTER") or usual).lower()
    exporters = {name.strip() for name in chosen.split(",")} - {"none", ""}
    if not exporters or os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return Spans()
    try:
        from pipe_lang.host.trail.otel import ExportedSpans
        from pipe_lang.host.trail.otel_delivery import Delivery

        return ExportedSpans(Delivery(exporters, warn), script, masker)
    except ImportError:
        cause = "install Pipe with its extra `otel`, or set OTEL_TRACES_EXPORTER=none"
    except Exception as error:
        # The SDK has no one kind of error for a bad setting, and tracing must not stop a run.
        cause = f"check the OTEL_* variables ({masker.masked(str(error))})"
    warn(f"no spans are exported: {cause}")
    return Spans()
