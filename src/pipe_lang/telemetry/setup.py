"""Whether the operator wants spans, and where."""

import os
from collections.abc import Callable

from pipe_lang.core.masking import Masker
from pipe_lang.core.spans import Spans

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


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
        from pipe_lang.telemetry.delivery import Delivery
        from pipe_lang.telemetry.spans import ExportedSpans

        return ExportedSpans(Delivery(exporters, warn), script, masker)
    except ImportError:
        cause = "install Pipe with its extra `otel`, or set OTEL_TRACES_EXPORTER=none"
    except Exception as error:
        # The SDK has no one kind of error for a bad setting, and tracing must not stop a run.
        cause = f"check the OTEL_* variables ({masker.masked(str(error))})"
    warn(f"no spans are exported: {cause}")
    return Spans()
