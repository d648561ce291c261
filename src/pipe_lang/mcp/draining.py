"""Letting the calls of the HTTP servers finish before the run ends."""

import asyncio
from typing import Any

from pipe_lang.mcp import wire
from pipe_lang.runtime.context import Context


def drain(context: Context, seconds: float) -> None:
    """Refuse new connections, and wait at most `seconds` for the requests in flight."""

    async def drain_all() -> None:
        await asyncio.gather(*(each.drain(_is_endless) for each in context.serving if each))

    say = context.task.console.write_error
    say(f"pipe: draining: calls in flight have {seconds:g} s to finish\n")
    try:
        context.task.loop.run(drain_all(), seconds)
    except TimeoutError:
        say(f"pipe: stopping the calls that still run after {seconds:g} s; --drain sets that\n")


def _is_endless(request: Any) -> bool:
    """Whether it only listens for notices. `request` is its ASGI scope."""
    return request["method"] == "GET" or (b"mcp-method", wire.LISTEN.encode()) in request["headers"]
