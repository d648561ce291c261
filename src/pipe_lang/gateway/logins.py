"""OAuth logins that last: where they are kept, and who may start one."""

import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING

from pipe_lang.handles import Operator
from pipe_lang.mcp.settings import OAuth

if TYPE_CHECKING:
    from pipe_lang.drivers.net.http.asgi import Listener


class Logins:
    """A login belongs to a server's name and URL, whichever configuration has them."""

    def __init__(self, operator: Operator, command: str) -> None:
        self._operator = operator
        self._command = command
        self._browser: tuple[Callable[[str], object], Listener] | None = None

    def attend(self, open_url: Callable[[str], object]) -> None:
        """A person is here. Call it before the profiles are entered: the port is the operator's."""
        from pipe_lang.drivers.net.http.asgi import Listener

        listener = Listener(self._operator, "mcp_use_sse", "127.0.0.1", 0, for_good=True)
        self._browser = (open_url, listener)

    def settings(self, name: str) -> OAuth:
        from pipe_lang.drivers.files.token_store import TokenStore

        lasting = OAuth(store=self._operator.part(TokenStore), account=name or None)
        if self._browser:
            return lasting._replace(open_url=self._browser[0], listener=self._browser[1])
        cure = f"{self._command} --login {shlex.quote(name)}"
        return lasting._replace(refusal=f"server '{name}' needs a login: run `{cure}`")
