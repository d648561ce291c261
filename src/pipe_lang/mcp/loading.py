"""Loading the SDK, which is most of a server's start."""

import gc
import sys
from importlib import import_module

from pipe_lang.collector import COLLECTOR_PAUSED

_SDK = "mcp.server.lowlevel"
# Python 3.12 starts with some hundreds of frozen objects.
_FROZEN_UNASKED = 1000


def load_sdk() -> None:
    """It makes many objects and no garbage, so looking for some among them wastes a fifth."""
    is_first = _SDK not in sys.modules
    with COLLECTOR_PAUSED:
        import_module(_SDK)
        # The command freezes what it has loaded. An embedding program may not want that.
        if is_first and gc.get_freeze_count() > _FROZEN_UNASKED:
            gc.freeze()
