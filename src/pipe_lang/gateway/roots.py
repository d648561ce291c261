"""The client's roots, cut to what one server may read."""

from collections.abc import Iterator
from math import inf
from urllib.parse import quote, unquote, urlsplit

from pipe_lang.core.locations import is_folder, real_path
from pipe_lang.core.policy.file_access import FileAccess
from pipe_lang.core.policy.keys.files import granted_roots
from pipe_lang.core.policy.paths import within
from pipe_lang.errors import PipeError
from pipe_lang.handles import Operator
from pipe_lang.mcp.served_call import SERVED_CALL, ServedCall
from pipe_lang.mcp.wire import ROOTS, Json, maps_in

_ASKING_SECONDS = 5
# How long a server is given to ask for new roots, and then to put them into effect.
_NOTICE_SECONDS = 0.05
_APPLYING_SECONDS = 0.2


class Roots:
    """Servers ask for roots as they start, outside any call, so the answer is got beforehand."""

    def __init__(self, operator: Operator) -> None:
        self.current: list[Json] = []
        self._operator = operator
        self._given: list[Json] | None = None
        self._cut_from: object = None
        self._told_at = -inf

    def tell(self) -> list[Json]:
        """The answer to the server's request."""
        self._told_at = self._operator.clock.monotonic()
        return self.current

    def wait_until_applied(self) -> None:
        """After a start or a change. No message says when they are in effect."""
        self._operator.threads.sleep(_NOTICE_SECONDS)
        left = self._told_at + _APPLYING_SECONDS - self._operator.clock.monotonic()
        self._operator.threads.sleep(max(0, left))

    def follow_client(self) -> bool:
        """Before a request, under the server's scope. Gives whether its roots have changed."""
        if (served := SERVED_CALL.get()) is None:
            return False
        # A stateless client tells of no change, and each question would cost it a round.
        if not (served.is_stateless and self._given is not None):
            if (given := served.client.get("roots")) is None:
                given = served.client["roots"] = self._asked(served)
            self._given = given
        if self._cut_from == (basis := (self._given, self._operator.gate.chain)):
            return False
        cut = [part for root in self._given or () for part in self._readable(root)]
        before, self.current, self._cut_from = self.current, cut, basis
        return cut != before

    def _asked(self, served: ServedCall) -> list[Json]:
        if served.lacks(request := {"method": ROOTS}):
            return []
        try:
            answers = self._operator.threads.within(
                _ASKING_SECONDS, lambda: served.ask({"roots": request})
            )
        except (PipeError, TimeoutError):
            return []
        return maps_in(answers["roots"]["roots"])

    def _readable(self, root: Json) -> Iterator[Json]:
        """The root itself, or else the granted folders in it."""
        try:
            url = urlsplit(str(root.get("uri")))
            if url.scheme != "file" or not url.path.startswith("/"):
                return
            path = real_path(unquote(url.path, errors="surrogateescape"))
        except ValueError:
            return
        chain = self._operator.gate.chain
        if not FileAccess(False, path, path).refusal(chain):
            yield root
            return
        for each in granted_roots(chain, write=False):
            is_within = within(each, path) and is_folder(each)
            if is_within and not FileAccess(False, each, each).refusal(chain):
                yield {"uri": f"file://{quote(each, errors='surrogateescape')}"}
