"""The names that a child has looked up, and so what a connection to an address is for."""

import ipaddress
from collections.abc import Iterator
from contextlib import suppress

from pipe_lang.core.policy.hosts import SOME_METHOD, HostRule, Target, join_authority
from pipe_lang.core.policy.keys.network import granted_hosts, granted_sockets
from pipe_lang.core.policy.network_access import Connection
from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.state import Core
from pipe_lang.drivers.net.connector import Connector
from pipe_lang.drivers.net.proxies import proxy_for

# Reserved for benchmarks, so no real host has one.
_STAND_INS = ipaddress.ip_network("198.18.0.0/15")
_LOCALHOST = ("127.0.0.1", "::1")


class Destinations:
    def __init__(self, core: Core, chain: Chain, *, inspected: bool) -> None:
        self._core, self._inspected = core, inspected
        self._method = SOME_METHOD if inspected else None
        self.judge_by(chain)
        self._names: dict[str, set[str]] = {}
        self._addresses: dict[str, tuple[str, ...]] = {}
        # For names that only the operator's proxy can resolve.
        self._stand_ins: dict[str, str] = {}

    def judge_by(self, chain: Chain) -> None:
        self._chain = chain
        self._rules = granted_hosts(chain) or []
        # An inspected child may connect for any path that is listed: each request is judged later.
        self._paths = [None, *({rule.path for rule in self._rules} if self._inspected else ())]
        self._sockets = [rule for rule in granted_sockets(chain) if isinstance(rule, HostRule)]

    def targets_at(self, address: str, port: int) -> list[Target]:
        """An address under each name that it is known by, or that `sensitive` lists."""
        listed = (rule.host for each in self._chain.sensitive for rule in each.hosts)
        names = [name for name in listed if self._leads_to(name, port, address)]
        return [Target(name, port) for name in (*self._names.get(address, ()), *names, address)]

    def lookup_of(self, name: str) -> Connection:
        """Which port it wants is not known yet: any that a rule for this name allows will do."""
        for rule in self._sockets:
            if rule.host == name and rule.port:
                return Connection(name, Target(name, rule.port), raw_to=(name,))
        ports = (443, *(rule.port or 443 for rule in self._rules))
        targets = (Target(name, port, path, self._method) for port in ports for path in self._paths)
        return self._best([Connection(name, target) for target in targets])

    def resolve(self, target: Target) -> tuple[str, ...]:
        """The addresses to tell the child. Raises OSError."""
        name = target.host
        try:
            given = self._addresses[name] = self._core.part(Connector).resolve(name, target.port)
        except OSError:
            proxies = (
                proxy_for(s, target, self._core.environment.of_host) for s in ("https", "http")
            )
            if not (self._inspected and any(proxies)):
                raise
            fresh = str(_STAND_INS[1 + len(self._stand_ins) % (_STAND_INS.num_addresses - 2)])
            given = (self._stand_ins.setdefault(name, fresh),)
        for address in given:
            self._names.setdefault(address, set()).add(name)
        return given

    def connection_to(self, address: str, port: int) -> Connection:
        """Under a name that allows it, if there is one. It is raw unless it is to be inspected."""
        as_raw = self._core.part(Connector).as_raw
        for rule in self._sockets:
            if rule.port == port and self._leads_to(rule.host, port, address):
                return as_raw(Connection(str(rule), Target(rule.host, port), (), (address,)))
        connection = self._by_name(address, port)
        return connection if self._inspected else as_raw(connection)

    def _leads_to(self, name: str, port: int, address: str) -> bool:
        """The child may have its address from /etc/hosts, and so have asked us nothing."""
        if name in self._names.get(address, ()) or (name == "localhost" and address in _LOCALHOST):
            return True
        with suppress(OSError):
            return address in self._core.part(Connector).resolve(name, port)
        return False

    def _by_name(self, address: str, port: int) -> Connection:
        def by(name: str) -> Iterator[Connection]:
            real = () if self._stand_ins.get(name) == address else (address,)
            detail = join_authority(name, port)
            targets = (Target(name, port, path, self._method) for path in self._paths)
            return (Connection(detail, target, (), real) for target in targets)

        names = [*sorted(self._names.get(address, ())), address]
        best = self._best([each for name in names for each in by(name)])
        if best.refusal(self._chain) and (listed := next(self._listed_names(address, port), None)):
            return self._best(list(by(listed)))
        return best

    def addresses_behind(self, target: Target, dialled: str) -> tuple[str, ...] | None:
        """Those of an admitted name, with `dialled` first. None if that is not one of them."""
        name = target.host
        if self._stand_ins.get(name) == dialled:
            return ()
        if name.rpartition(".")[2] == "localhost" and dialled in _LOCALHOST:
            # curl and others know these names without asking, and would fall back to the other.
            return tuple(dict.fromkeys((dialled, *_LOCALHOST)))
        if name in self._names.get(dialled, ()):
            return tuple(dict.fromkeys((dialled, *self._addresses[name])))
        with suppress(OSError):
            if dialled in (found := self._core.part(Connector).resolve(name, target.port)):
                return tuple(dict.fromkeys((dialled, *found)))
        return None

    def _best(self, tries: list[Connection]) -> Connection:
        return next((each for each in tries if not each.refusal(self._chain)), tries[0])

    def _listed_names(self, address: str, port: int) -> Iterator[str]:
        for rule in self._rules:
            path = rule.path if self._inspected else None
            target = Target(rule.host, port, path, self._method)
            is_allowed = not Connection("", target).refusal(self._chain)
            if is_allowed and self._leads_to(rule.host, port, address):
                yield rule.host
