"""From a chain of profiles to what a child may do."""

from collections.abc import Collection, Iterable

from pipe_lang.core.policy.hosts import HostRule, ListenRule, is_loopback
from pipe_lang.core.policy.keys.files import granted_roots
from pipe_lang.core.policy.keys.network import granted_hosts, granted_listening, granted_sockets
from pipe_lang.core.policy.launch_plan import Plan
from pipe_lang.core.policy.paths import HideList, PathGlob, outermost, within, within_any
from pipe_lang.core.policy.protected import ANY_PATH, GitUser
from pipe_lang.core.policy.scope import Chain, ProfileEntry
from pipe_lang.core.policy.secrets import Secret
from pipe_lang.records import NamedTuple, Record, replace


class Rights(Record):
    """The part of a chain that binds a child. Chains with equal rights make the same jail."""

    read: frozenset[str]
    write: frozenset[str]
    deny: frozenset[PathGlob]
    # None is any host, and any address.
    hosts: frozenset[HostRule] | None
    listen: frozenset[ListenRule] | None
    # Of a secret, only whether it is still in force: its placeholder is another in each run.
    variables: frozenset[tuple[str, str | bool]]
    # Where a child starts under `temp-only`.
    sandbox_folder: str | None
    first_grants: frozenset[str]
    audited: bool
    # None if its traffic is judged by address alone.
    inspection: "Inspection | None"
    protect: frozenset[PathGlob] = frozenset()
    hide: frozenset[HideList] = frozenset()
    # The name of its lasting home.
    home: str | None = None
    sockets: frozenset[str] = frozenset()
    # The paths and hosts whose use turns the ratchet.
    sensitive: frozenset[PathGlob | HostRule] = frozenset()


class Inspection(NamedTuple):
    """What a child's requests are judged by, besides its hosts."""

    secrets: frozenset[tuple[str, Secret]]
    may_call_models: bool
    # The entries into profiles whose budgets pay for its model calls.
    payers: frozenset[ProfileEntry]

    def __repr__(self) -> str:
        """The same in every run, since a package cache is named for it."""
        hosts = sorted((name, str(rule)) for name, secret in self.secrets for rule in secret.hosts)
        return f"Inspection({hosts}, {self.may_call_models})"


class Facts(NamedTuple):
    """What the host has found out about one start. Paths are real."""

    cwd: str
    # What the program needs in order to run.
    needs: Collection[str] = ()
    sources: Collection[str] = ()
    private: Collection[str] = ()
    # Granted paths that do not exist, and those that links have replaced since they were granted.
    missing: Collection[str] = ()
    diverted: Collection[str] = ()
    # Each linked work tree and the repository that it belongs to, which gets the same rights.
    work_trees: Collection[tuple[str, str]] = ()
    protected: Collection[str] = ()
    trails: Collection[str] = ()
    sealed: Collection[str] = ()
    holds_repository: bool = False
    git_user: GitUser = GitUser()
    own_repositories: frozenset[tuple[int, int]] = frozenset()


def rights_of(chain: Chain) -> Rights | None:
    """None under `none`, where a child is not confined."""
    if not chain.needs_jail:
        return None
    first = chain.own[:1]
    rights, home = _rights(chain), first[0].profile.home if first else None
    # A narrower child must not plant code in the home of a wider one.
    widest = Chain((*chain.ceilings, *first))
    is_widest = home and rights == _rights(widest.with_followers().joined(chain.of_caller()))
    return replace(rights, home=home) if is_widest else rights


def network_rights(rights: Rights) -> object:
    return rights.hosts, rights.listen, rights.sockets


def is_carried(chain: Chain) -> bool:
    """Whether a turn may take network rights from a child, so that we must hold its connections."""
    now = network_rights(_rights(chain))
    return any(network_rights(_rights(each)) != now for each in chain.after_each_turn())


def lost_in_jail(old: Rights, new: Rights) -> str | None:
    """What `new` drops that cannot be taken from a running child, if anything."""
    if (old.read, old.deny, old.hide) != (new.read, new.deny, new.hide):
        return "reading some files"
    if (old.write, old.protect, old.sandbox_folder) != (new.write, new.protect, new.sandbox_folder):
        return "writing some files"
    # A secret's placeholder is worth nothing once the gate withholds the value.
    if any(isinstance(value, str) for _, value in old.variables - new.variables):
        return "some variables"
    return "uninspected traffic" if new.inspection and not old.inspection else None


def has_no_way_out(chain: Chain) -> bool:
    """Whether a child's plan has no network, no socket, and no place to write that outlasts it."""
    # Kept on the chain, which never changes, since each call of a tool may ask.
    if (found := vars(chain).get("_has_no_way_out")) is None:
        rights = rights_of(chain)
        plan = plan_for(rights, Facts("/")) if rights and not rights.home else None
        is_offline = plan is not None and plan.connect == plan.listen == "none"
        found = bool(plan and is_offline and not plan.sockets and not plan.write)
        vars(chain)["_has_no_way_out"] = found
    return found


def _rights(chain: Chain) -> Rights:
    offline = any(entry.profile.network is False for entry in chain)
    hosts = [] if offline else granted_hosts(chain)
    listen = granted_listening(chain)
    secrets_hosts = (rule.host for _, secret in chain.stated_secrets for rule in secret.hosts)
    if listen is None and any(map(is_loopback, secrets_hosts)):
        # Any address, but the gate must hear of it: a wider scope could send the value there.
        listen = [ListenRule("")]
    hidden = {name: name in chain.secrets for name, _ in chain.stated_secrets}
    # Inspection cannot begin later: by then the child has chosen whose certificates it trusts.
    is_inspected = any(each.is_inspected for each in (chain, *chain.after_each_turn()))
    lifting = _first_grants(chain) if chain.protects_paths else [ANY_PATH]
    return Rights(
        sensitive=frozenset(rule for each in chain.sensitive for rule in each.paths + each.hosts),
        read=frozenset(granted_roots(chain, write=False)),
        write=frozenset(granted_roots(chain, write=True)),
        deny=frozenset(glob for entry in chain for glob in entry.profile.deny),
        hosts=None if hosts is None else frozenset(hosts),
        listen=None if listen is None else frozenset(listen),
        variables=frozenset((chain.variables | hidden).items()),
        sandbox_folder=chain.temp_only[-1].sandbox_folder if chain.temp_only else None,
        first_grants=frozenset(lifting),
        audited=chain.audited,
        sockets=frozenset(map(str, granted_sockets(chain))),
        inspection=_inspection(chain) if hosts != [] and is_inspected else None,
        hide=frozenset(entry.profile.hide for entry in chain if entry.profile.hide.hiding),
        protect=frozenset(glob for entry in chain for glob in entry.profile.protect),
    )


def _first_grants(chain: Chain) -> list[str]:
    """What later entries have inherited may be from before the operator's file changed."""
    operators = [e for e in chain.own if not (e.origin.by_program or e.origin.caller)]
    return [grant for entry in operators or chain for grant in entry.first_grants]


def _inspection(chain: Chain) -> Inspection:
    return Inspection(
        frozenset(chain.secrets.items()),
        all(entry.profile.ai is not False for entry in chain),
        frozenset(chain.budgeted),
    )


def plan_for(rights: Rights, facts: Facts) -> Plan:
    read, write = (set(roots) - set(facts.diverted) for roots in (rights.read, rights.write))
    for roots in (read, write):
        roots.update([repository for top, repository in facts.work_trees if within_any(top, roots)])
    writable = tuple(outermost(write))
    readable = tuple(outermost({*read, *facts.needs} - set(facts.missing)))

    def exposed(paths: Iterable[str]) -> tuple[str, ...]:
        met = (p for p in paths if any(within(p, root) or within(root, p) for root in writable))
        return tuple(sorted(met))

    connect = "inspected" if rights.inspection else _extent(rights.hosts)
    if connect == "all" and any(isinstance(value, bool) for _, value in rights.variables):
        # A secret was dropped. The gate must hear of each connection, to refuse that one's hosts.
        connect = "listed"
    if connect == "all" and any(isinstance(each, HostRule) for each in rights.sensitive):
        connect = "listed"
    return Plan(
        sensitive=tuple(sorted((g for g in rights.sensitive if isinstance(g, PathGlob)), key=str)),
        read=readable,
        write=writable,
        private=tuple(facts.private),
        awaited=tuple(path for path in writable if path in facts.missing),
        sources=tuple(path for path in facts.sources if not within_any(path, readable)),
        deny=tuple(sorted(rights.deny, key=lambda glob: glob.text)),
        hide=tuple(sorted(rights.hide, key=repr)),
        protect=tuple(sorted(rights.protect, key=lambda glob: glob.text)) if writable else (),
        twins=(rights.sandbox_folder, facts.cwd) if rights.sandbox_folder else None,
        # Or the child could move another socket to a granted name.
        protected=exposed([*facts.protected, *(s for s in rights.sockets if s.startswith("/"))]),
        first_grants=tuple(sorted(rights.first_grants)),
        trails=exposed(facts.trails),
        sealed=tuple(
            start
            for start in facts.sealed
            # A write grant that is still missing is not among the readable ones.
            if any(within(start, it) or f"{it}/".startswith(start) for it in readable + writable)
        ),
        may_hold_repository=facts.holds_repository,
        git_user=facts.git_user,
        own_repositories=facts.own_repositories,
        connect=connect,
        sockets=tuple(sorted(rights.sockets)),
        listen=_extent(rights.listen),
    )


def _extent(rules: Collection[object] | None) -> str:
    return "all" if rules is None else "listed" if rules else "none"
