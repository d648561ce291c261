"""Fetching modules and their descriptions. The gate judges and records every request."""

import re

from pipe_lang.config.config_files import ConfigFile, parse_config
from pipe_lang.drivers.files.saved_text import saved_text
from pipe_lang.errors import Fault
from pipe_lang.handles import Operator
from pipe_lang.values.text import printable

MAX_MIB = 8
_SECONDS = 60


class NotServed(Fault):
    """The server says that there is no such file."""


class Downloads:
    def __init__(self, operator: Operator, event: str) -> None:
        self._operator = operator
        self._event = event

    def source(self, url: str) -> bytes:
        data = self._get(url, MAX_MIB)
        # Such as a login page. No program starts like this, and a cache would keep it for good.
        if re.match(rb"\s*<", data):
            raise Fault(f"{self.shown(url)} is a web page, not a module; use the raw file's URL")
        return data

    def json(self, url: str, *, max_mib: int) -> ConfigFile:
        text = saved_text(self._get(url, max_mib))
        return parse_config(self.shown(url), text, max_mib=max_mib, lenient=False)

    def shown(self, url: str) -> str:
        return printable(self._operator.masker.masked(url))

    def _get(self, url: str, max_mib: int) -> bytes:
        import httpx2

        from pipe_lang.drivers.net.http.transport import GatedTransport

        action = f"GET {self.shown(url)}"
        client = httpx2.Client(
            transport=GatedTransport(self._operator, self._event, seconds=_SECONDS, keeps_tls=True),
            headers={"User-Agent": "pipe-lang", "Accept-Encoding": "gzip"},
            timeout=None,
            trust_env=False,
        )
        try:
            with client, client.stream("GET", url) as response:
                if (status := response.status_code) != 200:
                    raise (NotServed if status in (404, 410) else Fault)(f"{action}: HTTP {status}")
                data = bytearray()
                for piece in response.iter_bytes():
                    data += piece
                    if len(data) > max_mib * 2**20:
                        raise Fault(f"{action}: the file is larger than {max_mib} MiB")
                return bytes(data)
        except (httpx2.HTTPError, httpx2.InvalidURL, httpx2.StreamError, UnicodeError) as error:
            raise Fault(f"{action}: {self.shown(str(error))}") from None
