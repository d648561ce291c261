"""Where the ledger is, from `--ledger` or `PIPE_LEDGER`."""

from urllib.parse import unquote, urlsplit

from pipe_lang.core.policy.hosts import join_authority, normal_host
from pipe_lang.errors import Fault
from pipe_lang.records import NamedTuple

_SCHEMES = ("valkey", "valkeys", "redis", "rediss")


class ValkeyAddress(NamedTuple):
    scheme: str
    host: str
    port: int
    database: int
    user: str
    password: str

    @property
    def uses_tls(self) -> bool:
        return self.scheme in ("valkeys", "rediss")

    def __repr__(self) -> str:
        """The URL without its login."""
        path = f"/{self.database}" if self.database else ""
        return f"{self.scheme}://{join_authority(self.host, self.port)}{path}"


def parse_address(url: str) -> ValkeyAddress | None:
    """None is SQLite. An error never quotes the URL, since any part may be a stray password."""
    if url == "sqlite":
        return None
    try:
        parts = urlsplit(url)
        is_plain = not (parts.query or parts.fragment) and parts.port != 0
        database = int(parts.path.removeprefix("/") or 0)
        if parts.scheme in _SCHEMES and parts.hostname and is_plain and database >= 0:
            user, password = unquote(parts.username or ""), unquote(parts.password or "")
            host = normal_host(parts.hostname)
            return ValkeyAddress(parts.scheme, host, parts.port or 6379, database, user, password)
    except ValueError:
        pass
    raise Fault(
        "the ledger (--ledger or PIPE_LEDGER) must be sqlite, or a URL such as "
        "valkey://[USER:PASSWORD@]HOST[:PORT][/DATABASE]; use valkeys:// for TLS, "
        "and percent-encode any / ? # or @ in the password"
    )
