"""Embedding Pipe in a Python program. The `pipe` command is this API's first user."""

from typing import TYPE_CHECKING

from pipe_lang.errors import Exited, ParseError, PipeError, Refusal

if TYPE_CHECKING:
    from pipe_lang.api.runtime import AuditEntry, Runtime

__all__ = ["AuditEntry", "Exited", "ParseError", "PipeError", "Refusal", "Runtime"]


def __getattr__(name: str) -> object:
    """On first use, since `pipe exec` needs this package but no interpreter."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pipe_lang.api import runtime

    return getattr(runtime, name)
