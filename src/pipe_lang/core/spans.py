"""Where the gate sends the trail's entries for tracing."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

_NO_SPAN = nullcontext()


class Spans:
    """Exports nothing. `telemetry/spans.py` has the subclass that does."""

    exporting = False

    def instant(self, entry: Mapping[str, Any]) -> None:
        """One span for an entry whose effect is over, or is not timed."""

    def lasting(self, entry: Mapping[str, Any]) -> AbstractContextManager[None]:
        """One span for an entry whose effect is the block. Spans made inside are its children."""
        return _NO_SPAN

    def serving(
        self, method: str, version: str, params: Mapping[str, Any], caller: str = ""
    ) -> AbstractContextManager[None]:
        """The same for an MCP client's request, which goes on with the client's trace."""
        return _NO_SPAN

    def carrier(self) -> dict[str, str]:
        """The `_meta` fields with which an MCP server can go on with the current trace."""
        return {}

    def close(self) -> None:
        """Send what is left, without waiting long."""
