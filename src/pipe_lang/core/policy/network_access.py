"""The decisions on connecting, listening and calling a model."""

from collections.abc import Iterator

from pipe_lang.core.policy.hosts import (
    SOME_METHOD,
    HostRule,
    ListenRule,
    Target,
    is_loopback,
    is_public,
    join_authority,
    split_authority,
)
from pipe_lang.core.policy.keys.network import granted_sockets, withholding
from pipe_lang.core.policy.scope import Chain, ProfileEntry
from pipe_lang.errors import Refusal
from pipe_lang.records import Record, replace

# Of SSH, MySQL, PostgreSQL, Redis and MongoDB, for which `sockets` is the grant to suggest.
_NOT_HTTP = (22, 3306, 5432, 6379, 27017)


class Connection(Record):
    """An outgoing request or connection."""

    # The URL or `host:port`, for people.
    detail: str
    target: Target
    # Each `Host` header and TLS server name that would be sent.
    claimed_hosts: tuple[str, ...] = ()
    # What the host resolved to. Empty until it has been looked up.
    addresses: tuple[str, ...] = ()
    # Set for model traffic: the profiles that were in force when its origin was chosen. Those
    # must grant the network, wherever the call is made; for the others `ai` is enough.
    origin_set_under: Chain | None = None
    # Set if the gate will not read the traffic: the host, and any secret's host at its address.
    raw_to: tuple[str, ...] = ()

    def refusal(self, chain: Chain) -> Refusal | None:
        set_under = self.origin_set_under
        if set_under is not None and (refusal := ModelCall("").refusal(chain)):
            return refusal
        limiting = chain.joined(set_under) if set_under else chain
        if self.raw_to and HostRule(self.target.host, self.target.port) in granted_sockets(chain):
            limiting = Chain()
        for entry in limiting.by_blame:
            if entry.profile.network is False and (set_under is None or entry in set_under):
                cure = f"set network: true to allow it{self._as_socket}"
                if set_under:
                    cure = "set the model's host before entering the profile, or " + cure
                reason = f"network access blocked by profile '{entry.name}'"
                return Refusal(reason, cure, self._grant)
            if objection := self._objection(entry):
                return Refusal(
                    f"network target '{self.detail}' not in whitelist of profile '{entry.name}'",
                    objection,
                    self._grant if "network_whitelist" in objection else None,
                )
        for name, host in secret_hosts_at(self.target.port, chain) if self.raw_to else ():
            if host in self.raw_to:
                return Refusal(
                    f"a raw connection to '{self.detail}' is blocked by profile "
                    f"'{chain.active_name}', since {host} could echo the secret {name} unmasked",
                    "use HTTP under the profile that has the secret, or if this is another "
                    "service, list the secret's host with its own port",
                )
        return None

    @property
    def _grant(self) -> tuple[str, str] | None:
        host, port = self.target.host, self.target.port
        if self._as_socket and port in _NOT_HTTP:
            return "socket", join_authority(host, port)
        return ("host", join_authority(host, None if port in (80, 443) else port)) if host else None

    @property
    def _as_socket(self) -> str:
        """The other cure, for what may be no web request."""
        target = self.target
        if target.path is not None or target.port in (0, 80, 443):
            return ""
        return (
            f', or if it is not HTTP, add "{join_authority(target.host, target.port)}" to sockets'
        )

    def _objection(self, entry: ProfileEntry) -> str | None:
        if not (whitelist := entry.profile.network_whitelist):
            return None
        target = self.target
        if not any(rule.matches(target) for rule in whitelist):
            port = None if target.port in (80, 443) else target.port
            listed = join_authority(target.host, port)
            if any(rule.matches(replace(target, method=SOME_METHOD)) for rule in whitelist):
                return f"it is listed, but not for {target.method or 'a raw connection'}"
            return f'add "{listed}" to network_whitelist to allow it{self._as_socket}'
        for claimed in self.claimed_hosts:
            if not _names(claimed, target):
                return f"the Host header and TLS name must be '{target.host}', not '{claimed}'"
        for address in self.addresses:
            spellings = (target, replace(target, host=address))
            if not is_public(address) and not _is_listed(whitelist, spellings):
                return (
                    f"it resolves to the private address {address}: "
                    f'add "{target.host}" itself to network_whitelist to allow it'
                )
        return None


class UnixConnection(Record):
    # The socket's real path.
    detail: str

    def refusal(self, chain: Chain) -> Refusal | None:
        if (name := withholding(self.detail, chain)) is None:
            return None
        return Refusal(
            f"the Unix socket '{self.detail}' blocked by profile '{name}'",
            f'add "{self.detail}" to sockets to allow it',
            ("socket", self.detail),
        )


def secret_hosts_at(port: int, chain: Chain) -> Iterator[tuple[str, str]]:
    """Each secret, dropped or not, with the hosts that may have been sent it on this port."""
    for name, secret in chain.stated_secrets:
        for rule in secret.hosts if secret.placeholder else ():
            if rule.port in (None, port) or {rule.port, port} == {80, 443}:
                yield name, rule.host


def _names(claimed: str, target: Target) -> bool:
    try:
        host, port = split_authority(claimed)
    except ValueError:
        return False
    return host == target.host and port in (None, target.port)


def _is_listed(whitelist: tuple[HostRule, ...], spellings: tuple[Target, ...]) -> bool:
    return any(r.host == each.host and r.matches(each) for r in whitelist for each in spellings)


class SecretUse(Record):
    """A request whose headers hold a secret's placeholder. If refused, it goes out as it is."""

    name: str
    placeholder: str
    connection: Connection
    over_tls: bool
    # Whether something inside the sandbox has listened on the target's port.
    port_is_ours: bool

    @property
    def detail(self) -> str:
        target = self.connection.target
        return f"{self.name} to {join_authority(target.host, target.port)}"

    def refusal(self, chain: Chain) -> Refusal | None:
        if objection := self._objection(chain):
            capping = (entry.name for entry in chain.ceilings if self._is_capped_by(entry))
            name = next(capping, chain.active_name)
            return Refusal(f"secret {self.detail} withheld by profile '{name}'", objection)
        return None

    def _is_capped_by(self, ceiling: ProfileEntry) -> bool:
        stated, variables = ceiling.profile.secrets, ceiling.profile.env
        if stated is None:
            return variables is not None and self.name not in variables
        return not (self.name in stated and stated[self.name].is_for(self.connection.target))

    def _objection(self, chain: Chain) -> str | None:
        secret, target = chain.secrets.get(self.name), self.connection.target
        if secret is None or secret.placeholder != self.placeholder:
            return "it is not among the secrets in force"
        if not secret.is_for(target):
            return f'add "{target.host}" to its hosts in secrets to allow it'
        if not all(_names(claimed, target) for claimed in self.connection.claimed_hosts):
            return f"the Host header must be '{target.host}'"
        addresses = self.connection.addresses
        if not self.over_tls and not (addresses and all(map(is_loopback, addresses))):
            return "it is sent only over https, or to loopback"
        # TLS is no help here: a development certificate's key often lies in the project.
        if self.port_is_ours and any(map(is_loopback, addresses)):
            return "the program or a child has listened on that port, and would learn the value"
        return None


class Listening(Record):
    address: ListenRule

    @property
    def detail(self) -> str:
        return str(self.address)

    def refusal(self, chain: Chain) -> Refusal | None:
        for entry in chain.by_blame:
            rules = entry.profile.listen_rules
            if rules is not None and not any(rule.covers(self.address) for rule in rules):
                return Refusal(
                    f"network access blocked by profile '{entry.name}'",
                    f'add "{self.address}" to listen to allow it',
                )
        return None


class ModelCall(Record):
    detail: str

    def refusal(self, chain: Chain) -> Refusal | None:
        for entry in chain.by_blame:
            if entry.profile.ai is False:
                cure = "set ai: true to allow them"
                if entry.name == "strict":
                    cure = "put --allow-ai before the script's name, or use a profile with ai: true"
                return Refusal(f"AI calls blocked by profile '{entry.name}'", cure)
        return None
