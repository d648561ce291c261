"""TCP and TLS

Where a host and a port are wanted, one `"host:port"` string will do too.
"""

from typing import TYPE_CHECKING

from pipe_lang.core.policy.hosts import ListenRule, Target, normal_host, split_authority
from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.runtime.arguments import Data, LooseInt
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.values import Value, decode, type_name

if TYPE_CHECKING:
    from pipe_lang.drivers.net.tcp import Tcp, TcpConnection


@builtin(Effect.LISTEN)
def tcp_listen(task: Task, name: str, port: LooseInt | None = None) -> Value:
    """Listen on an address. An empty host is every interface."""
    return _tcp(task).listen(ListenRule(*host_and_port(name, port)))


@builtin(Effect.LISTEN)
def tcp_accept(task: Task, listener: Value) -> Value:
    """Wait for the next connection."""
    from pipe_lang.drivers.net.tcp import TcpListener

    if not isinstance(listener, TcpListener):
        raise Fault(f"listener must be a TCP_LISTENER, not {type_name(listener)}")
    return _tcp(task).accept(listener)


@builtin(Effect.NET)
def tcp_connect(task: Task, name: str, port: LooseInt | None = None) -> Value:
    """Open a connection. A path with a slash, and no port, names a Unix socket."""
    if port is None and "/" in name and "://" not in name:
        return _tcp(task).connect_unix(name)
    return _tcp(task).connect(_target(name, port))


@builtin(Effect.NET)
def tcp_connect_tls(
    task: Task, name: str, port: LooseInt, server_name: str | None = None, insecure: Value = False
) -> Value:
    """Open a TLS connection within 10 seconds.

    The certificate must be for `server_name`, by default the host, unless `insecure` is true.
    """
    target = _target(name, port)
    claimed = host_and_port(server_name, port)[0] if server_name else target.host
    return _tcp(task).connect_tls(target, claimed, verify=insecure is not True)


@builtin(Effect.NET)
def tcp_read(task: Task, connection: Value, most: LooseInt = 4096) -> str:
    """One read of up to `most` bytes, by default 4096. Gives `""` once the peer has closed."""
    count = _positive("most", most)
    return decode(_tcp(task).read("tcp_read", _connection(connection), count, exactly=False))


@builtin(Effect.NET)
def tcp_read_bytes(task: Task, connection: Value, count: LooseInt) -> bytes:
    """Exactly `count` bytes, or an error with `EOF` if the stream ends first."""
    count = _positive("count", count)
    return _tcp(task).read("tcp_read_bytes", _connection(connection), count, exactly=True)


@builtin(Effect.NET)
def tcp_set_read_timeout(connection: Value, ms: LooseInt) -> None:
    """Make each later read fail with `i/o timeout` after `ms`. 0 turns that off."""
    _connection(connection).read_seconds = ms / 1000 if ms > 0 else None


@builtin(Effect.NET)
def tcp_write(task: Task, connection: Value, data: Data) -> None:
    """Send a whole string, or bytes."""
    _tcp(task).write(_connection(connection), data)


@builtin(Effect.NET)
def tcp_close(task: Task, endpoint: Value) -> None:
    """Close a connection or a listener. Repeatable."""
    from pipe_lang.drivers.net.tcp import Endpoint

    if not isinstance(endpoint, Endpoint):
        raise Fault(f"endpoint must be a TCP_CONN or TCP_LISTENER, not {type_name(endpoint)}")
    _tcp(task).close_one(endpoint)


def host_and_port(name: str, port: int | None = None) -> tuple[str, int]:
    """A normal host, which may be empty, and a port; from two values or one `host:port`."""
    try:
        found, port = split_authority(name) if port is None else (name and normal_host(name), port)
    except ValueError as problem:
        raise Fault(f"bad address '{name}': {problem}") from None
    if port is None or not 0 <= port <= 65535:
        raise Fault(f"the address '{name}' needs a port from 0 to 65535")
    return found, port


def _target(name: str, port: int | None) -> Target:
    found, port = host_and_port(name, port)
    return Target(found or "localhost", port)


def _positive(name: str, number: int) -> int:
    if number < 1:
        raise Fault(f"{name} must be at least 1")
    return number


def _tcp(task: Task) -> "Tcp":
    # Imported here because `ssl` is slow to load.

    return task.tcp


def _connection(value: Value) -> "TcpConnection":
    from pipe_lang.drivers.net.tcp import TcpConnection

    if not isinstance(value, TcpConnection):
        raise Fault(f"connection must be a TCP_CONN, not {type_name(value)}")
    return value
