"""Where the layer that knows what models cost can step in before a request is sent."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pipe_lang.host.host import Host

if TYPE_CHECKING:
    from httpx2 import Response

    from pipe_lang.host.http.sending import Admitted


class Toll:
    def __init__(self, host: Host) -> None:
        self.send: Callable[[Admitted], Response] = self._send_free
        self._host = host

    def close(self) -> None:
        """It holds nothing."""

    def _send_free(self, request: "Admitted") -> "Response":
        from pipe_lang.host.http.sending import send

        return send(self._host, request)
