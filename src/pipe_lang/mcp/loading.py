"""Loading the SDK, which is most of a server's start."""

import gc
from importlib import import_module


def load_sdk() -> None:
    """It makes many objects and no garbage, so looking for some meanwhile wastes a tenth."""
    was_collecting = gc.isenabled()
    try:
        gc.disable()
        import_module("mcp.server.lowlevel")
    finally:
        if was_collecting:
            gc.enable()
