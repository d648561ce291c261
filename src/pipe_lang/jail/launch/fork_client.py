"""Starting the fork server, and asking it for a monitor."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from pipe_lang.core.policy.protected import RUN_FOLDER_START
from pipe_lang.jail.monitor.wire import Channel, SpawnRequest

_PACKAGES = os.path.abspath(os.path.join(__file__, "../../../.."))
# A program may be able to write beside Pipe's package, so nothing else is looked for there.
_START = (
    f"import gc, sys; gc.disable(); sys.path.append({_PACKAGES!r}); import pipe_lang; "
    "sys.path.pop(); import pipe_lang.jail.monitor.fork_server as w; w.main()"
)
_CLOSING_SECONDS = 5.0


class ForkClient:
    def __init__(self, temp_folder: str | None) -> None:
        # Every private folder of the run lies in this one.
        self.folder = os.path.realpath(tempfile.mkdtemp(prefix=RUN_FOLDER_START, dir=temp_folder))
        self._requests, theirs = socket.socketpair()
        self._sending = threading.Lock()
        libraries = {k: v for k, v in os.environ.items() if k.endswith("LD_LIBRARY_PATH")}
        with theirs:
            # In a session of its own, so that what kills Pipe's group leaves it to clean up.
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", "-c", _START, self.folder],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=libraries,
                start_new_session=True,
            )

    def spawn(self, request: SpawnRequest, streams: Sequence[int]) -> tuple[Channel, socket.socket]:
        """The channel to a new monitor, and its lifeline. Raises OSError."""
        (ours, theirs), (lifeline, far_end) = socket.socketpair(), socket.socketpair()
        with theirs, far_end, self._sending:
            socket.send_fds(self._requests, [b"\0"], [theirs.fileno(), far_end.fileno(), *streams])
        channel = Channel(ours)
        channel.send_request(request)
        return channel, lifeline

    def close(self) -> None:
        with suppress(OSError):
            self._requests.shutdown(socket.SHUT_RDWR)
        self._requests.close()
        # The pauses of `Popen.wait` double, so it may take twice as long as the fork server does.
        deadline = time.monotonic() + _CLOSING_SECONDS
        while (status := self._process.poll()) is None and time.monotonic() < deadline:
            time.sleep(0.0005)
        # The fork server removes the folder, unless it has been killed.
        if status:
            shutil.rmtree(self.folder, ignore_errors=True)
