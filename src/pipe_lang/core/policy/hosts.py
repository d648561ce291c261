"""Host names, addresses and URL paths, and the rules that match them."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from pipe_lang.records import Record

if TYPE_CHECKING:
    from ipaddress import IPv4Address, IPv6Address

_AUTHORITY = r"(\[[^\]]+\]|[^:\[\]]*)(?::([0-9]{1,5}))?"
_NAME = r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*"
_ZONE = r"%[a-z0-9_.-]*[a-z0-9_-]\Z"
_NAT64 = "64:ff9b::/96"
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
# For an early check, before a request that is judged again. No request can have this method.
SOME_METHOD = "(some)"


def address_of(host: str) -> IPv4Address | IPv6Address | None:
    """The address that `host` spells, or None for a name."""
    if ":" not in host and not host[:1].isdigit():
        return None
    import ipaddress

    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address


def normal_host(host: str) -> str:
    """The one spelling of a host that rules see and that is dialled. Raises ValueError."""
    if not host.isascii():
        import idna

        try:
            host = idna.encode(host, uts46=True).decode()
        except UnicodeError:
            raise ValueError("it is no valid international host name") from None
    host = host.lower().removesuffix(".")
    if (address := address_of(host.removeprefix("[").removesuffix("]"))) is not None:
        if "%" in str(address) and not re.search(_ZONE, str(address)):
            raise ValueError("its IPv6 zone is no interface's name")
        return str(address)
    if len(host) > 253 or not re.fullmatch(_NAME, host):
        raise ValueError("it is no valid host name")
    return host


def split_authority(text: str) -> tuple[str, int | None]:
    """`host:port` as its parts; either may be missing. Raises ValueError."""
    if address_of(text) is not None:
        return normal_host(text), None
    parts = re.fullmatch(_AUTHORITY, text)
    if not parts or int(parts[2] or 0) > 65535:
        raise ValueError("write host, host:port or [IPv6]:port, with a port up to 65535")
    return parts[1] and normal_host(parts[1]), None if parts[2] is None else int(parts[2])


def join_authority(host: str, port: int | None) -> str:
    name = f"[{host}]" if ":" in host else host
    return name if port is None else f"{name}:{port}"


def is_loopback(host: str) -> bool:
    address = address_of(host)
    return host == "localhost" if address is None else address.is_loopback


def is_public(host: str) -> bool:
    """Whether this is an address of the open internet, rather than of a machine nearby."""
    import ipaddress

    address = address_of(host)
    if isinstance(address, ipaddress.IPv6Address):
        if address in ipaddress.ip_network(_NAT64):
            address = ipaddress.IPv4Address(address.packed[-4:])
        elif address.is_site_local or address.is_reserved:
            return False
        else:
            address = address.sixtofour or address
    return address is not None and address.is_global and not address.is_multicast


def path_segments(path: str) -> tuple[str, ...] | None:
    """A URL path's segments, or None if a server might read a hidden `..` in it."""
    if not path:
        return ()
    from urllib.parse import unquote

    segments: list[str] = []
    for written in path.split("/")[1:]:
        if written == "..":
            del segments[-1:]
        elif written != ".":
            segments.append(unquote(written))
    for segment in segments:
        decoded = unquote(unquote(segment))
        if any(part.partition(";")[0].strip() == ".." for part in re.split(r"[/\\]", decoded)):
            return None
    return tuple(filter(None, segments))


class Target(Record):
    """Where a connection goes. `host` is normal."""

    host: str
    port: int
    # None for a raw connection, and for a URL whose path cannot be trusted.
    path: tuple[str, ...] | None = None
    # None for a raw connection.
    method: str | None = None


class HostRule(Record):
    """An entry of `network_whitelist`."""

    host: str
    port: int | None = None
    path: tuple[str, ...] = ()
    method: str | None = None

    @classmethod
    def parse(cls, text: str) -> HostRule:
        method, entry = None, text.strip()
        if words := re.fullmatch(r"([A-Za-z]+) +(\S+)", entry):
            method, entry = words[1].upper(), words[2]
            if method not in _METHODS:
                raise ValueError(f"before a space, write one of {', '.join(_METHODS)}")
        entry = re.sub(r"^[A-Za-z][A-Za-z0-9+.-]*://", "", entry)
        if "*" in entry:
            raise ValueError("there are no wildcards; a host already covers its subdomains")
        if re.search(r"[@?#\s]", entry):
            raise ValueError("write host, host:port or host/path, with no user, query or space")
        authority, slash, path = entry.partition("/")
        host, port = split_authority(authority)
        segments = path_segments(slash + path)
        is_name = address_of(host) is None
        if not host or segments is None or (is_name and host.rpartition(".")[2].isdigit()):
            raise ValueError("write host, host:port or host/path")
        return cls(host, port, segments, method)

    def matches(self, target: Target) -> bool:
        method = self.method if target.method == SOME_METHOD else target.method
        return self.covers(HostRule(target.host, target.port, target.path or (), method))

    def covers(self, other: HostRule) -> bool:
        """Whether this rule matches everything that `other` does."""
        # An IPv6 address may end in any text: `::1%.example.com`.
        are_names = address_of(self.host) is None and ":" not in other.host
        is_subdomain = are_names and other.host.endswith(f".{self.host}")
        return (
            (other.host == self.host or is_subdomain)
            and self.port in (None, other.port)
            and self.method in (None, other.method)
            and other.path[: len(self.path)] == self.path
        )

    def meet(self, other: HostRule) -> HostRule | None:
        """The rule that matches what both do, if they have anything in common."""
        port = other.port if self.port is None else self.port
        host, path = max(self.host, other.host, key=len), max(self.path, other.path, key=len)
        rule = HostRule(host, port, path, self.method or other.method)
        return rule if self.covers(rule) and other.covers(rule) else None

    def __str__(self) -> str:
        place = "/".join([join_authority(self.host, self.port), *self.path])
        return f"{self.method} {place}" if self.method else place


class ListenRule(Record):
    """An entry of `listen`, or an address to bind. An empty host is every interface."""

    host: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> ListenRule:
        host, port = split_authority(text.strip())
        if not host and port is None:
            raise ValueError("write host, host:port or :port")
        return cls(host, port)

    def covers(self, other: ListenRule) -> bool:
        if self.port not in (None, other.port):
            return False
        if self.host in ("", "0.0.0.0", "::", other.host):
            return True
        if self.host == "localhost":
            return is_loopback(other.host)
        return self.host == "127.0.0.1" and other.host == "localhost"

    def __str__(self) -> str:
        return join_authority(self.host, self.port)
