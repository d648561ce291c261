"""Answers a monitor's questions through the gate, and remembers what its child was refused."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from pipe_lang.core.gate import Request
from pipe_lang.core.locations import status_of
from pipe_lang.core.marks import Source
from pipe_lang.core.policy.file_access import ChildFile, FileAccess
from pipe_lang.core.policy.hosts import ListenRule, address_of, join_authority, normal_host
from pipe_lang.core.policy.launch import lost_in_jail, network_rights, rights_of
from pipe_lang.core.policy.launch_plan import Plan
from pipe_lang.core.policy.network_access import Listening, UnixConnection
from pipe_lang.core.policy.scope import SENSITIVE, Chain, root_scope
from pipe_lang.core.state import Core
from pipe_lang.drivers.files.denied import HardLinks
from pipe_lang.drivers.files.files import Files
from pipe_lang.drivers.files.protected import ProtectedPaths
from pipe_lang.drivers.net.carrier import Carried, Carrier
from pipe_lang.drivers.net.destinations import Destinations
from pipe_lang.errors import PipeError, Refusal, Stop
from pipe_lang.jail.launch import complaints
from pipe_lang.jail.launch.tampering import MadeRepositories, Tampering
from pipe_lang.records import Record, fresh, replace

if TYPE_CHECKING:
    from pipe_lang.drivers.net.relay.relay import Relay

_MAX_REMEMBERED = 200
_MAX_EXPLAINED = 3


class Shared(Record, frozen=False):
    """What the children of one run have in common."""

    hard_links: HardLinks = fresh(HardLinks)
    made: MadeRepositories = fresh(MadeRepositories)
    # The Unix sockets that children have bound, by the private folders that those share.
    own_sockets: dict[tuple[str, ...], set[tuple[int, ...]]] = fresh(dict)


class ChildBroker:
    def __init__(
        self,
        core: Core,
        shared: Shared,
        chain: Chain,
        plan: Plan | None,
        name: str,
        cwd: str,
        *,
        supervised: bool,
    ) -> None:
        """`plan` is what the chain calls for, even if nothing enforces it."""
        self.chain = chain
        self.confined = plan is not None
        self._core, self._shared, self._plan = core, shared, plan
        self._cwd, self._supervised = cwd, supervised
        self._tampering = plan and Tampering(
            core, shared.made, chain, plan, name, sees_writes=supervised and plan.checks_writes
        )
        self._own_sockets = shared.own_sockets.setdefault(plan.private if plan else (), set())
        inspected = plan is not None and plan.connect == "inspected"
        self._destinations = Destinations(core, chain, inspected=inspected)
        self._relay: Relay | None = None
        # What the supervisor has refused, by path or by text, oldest first.
        self._refused_files: dict[str, str] = {}
        self._refused_sockets: dict[str, str] = {}
        self._remembering = threading.Lock()
        self._carrier = Carrier()
        self._dialled: dict[int, socket.socket] = {}
        # What it has been allowed and we cannot take back: its listeners and Unix connections.
        self._irrevocable: set[Request] = set()
        # Makes one step of a turn, and of the check and the keeping of a connection.
        self._narrowing = threading.Lock()
        # Why a turn has ended it.
        self._ended_by = ""

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Under the chain that it started in, which only its marks can narrow."""
        with self._core.threads.under(root_scope(self.chain)):
            yield

    def narrow(self) -> str:
        """Take away what a turn has dropped. Gives why the child must be ended, if it must."""
        with self._narrowing, self.acting():
            chain = self._core.gate.chain
            if chain != self.chain and not self._ended_by:
                if self.confined and (lost := self._cut_down_to(chain)):
                    entry = next(each for each in chain if each not in self.chain)
                    marks = " and ".join(entry.marks.values())
                    self._ended_by = Refusal(
                        f"ended by profile '{entry.name}', entered because of {marks}",
                        f"that drops {lost}, which cannot be taken from a running process; "
                        "start it again",
                    ).text
                    self._carrier.cut(lambda *_: True)
                else:
                    self.chain = chain
            return self._ended_by

    def _cut_down_to(self, chain: Chain) -> str | None:
        """Gives what it would have to lose and cannot."""
        old, new = rights_of(self.chain), rights_of(chain)
        assert old and new and self._plan
        if lost := lost_in_jail(old, new):
            return lost
        if network_rights(old) != network_rights(new) and not self._plan.carried:
            return "network access"
        if held := next((each for each in self._irrevocable if each.refusal(chain)), None):
            return f"its socket at {held.detail}"
        self._destinations.judge_by(chain)

        def is_dropped(address: str, port: int) -> bool:
            connection = self._destinations.connection_to(address, port)
            if not connection.raw_to and old.inspection != new.inspection:
                return True
            # A request may be under way, to a path that we do not know here.
            return bool(connection.target.path or connection.refusal(chain))

        if (network_rights(old), old.inspection) != (network_rights(new), new.inspection):
            self._carrier.cut(is_dropped)
        return None

    def _uses_sensitive(self, real: str, is_folder: bool) -> bool:
        self._core.marks.mark(SENSITIVE, f"{'folder' if is_folder else 'file'} '{real}'")
        return not self.narrow()

    def answer(self, question: str, *details: Any) -> object:
        """An empty list is no."""
        answers: dict[str, Any] = {
            "addresses_of": self._addresses_of,
            "file_refused": lambda *facts: self._admit_file(self._access(*facts)),
            "file_used": lambda *facts: self._core.gate.show("child_file", ChildFile(*facts)),
            "read_hidden": self._read_hidden,
            "bound_socket": lambda *identity: self._own_sockets.add(identity),
            "is_own_socket": lambda *identity: identity in self._own_sockets,
            "socket_refused": self._socket_refused,
            "terminal_refused": self._terminal_refused,
            "may_connect": self._may_connect,
            "may_use_socket": lambda real: self._admit_for_good(
                "child_connect", UnixConnection(real)
            ),
            "uses_sensitive": self._uses_sensitive,
            "dialled": self._keep_dialled,
            "carry": self._carry,
            "relay": self._take_connection,
            "may_listen": self._may_listen,
            "may_use_link": self._may_use_link,
        }
        if tampering := self._tampering:
            answers |= {
                "changed_autorun": tampering.changed_autorun,
                "may_change_config": lambda *facts: self._may_change_config(tampering, *facts),
                "made_repository": tampering.made_repository,
                "replaced_head": tampering.replaced_head,
            }
        try:
            return answers[question](*details)
        except (PipeError, Stop, OSError, ValueError):
            return []

    def close(self) -> None:
        self._carrier.close()

    def compare_protected(self) -> None:
        if self._tampering:
            with self.acting():
                self._tampering.compare()

    def explain(self, text: str) -> str:
        if self._plan is None or not self.confined:
            return ""
        if self._relay:
            self._relay.wait_for_handshakes()
        with self._remembering:
            files = dict(self._refused_files)
            sockets, self._refused_sockets = self._refused_sockets, {}
        found = [said for path, said in files.items() if complaints.blames(text, path)]
        # Git takes a repository that it may not read for none at all, and names no file.
        found = found or [said for path, said in files.items() if _is_unread_git(path, self._plan)]
        if not (found or (self._supervised and self._plan.checks_reads)):
            named = complaints.forbidden_paths(text, self._cwd)
            refusals = (self._refusal_of(path, given, self._plan) for path, given in named)
            found = [self._hinted(refusal) for refusal in refusals if refusal]
        # A program that fails after a refused connection seldom says where it was going.
        found += reversed(sockets.values())
        explanation = "\n".join(list(dict.fromkeys(found))[:_MAX_EXPLAINED])
        return self._core.masker.masked(explanation)

    def _hinted(self, refusal: Refusal) -> str:
        """A grant is the wrong cure for a save into a package, which the next fetch may replace."""
        packages = f"{os.path.realpath(self._core.environment.state_folder)}/packages/"
        if not refusal.text.partition("write of '")[2].startswith(packages):
            return refusal.text
        return (
            f"{refusal.text.partition(' blocked')[0]} blocked: a server's package is read-only; "
            "have it save in its home, which lasts, as with a variable set to ${pipe:HOME}/FILE"
        )

    def _refusal_of(self, real: str, given: str, plan: Plan) -> Refusal | None:
        """Landlock does not say what it refused, so judge a path that the child complains of."""
        if real in plan.write and os.path.isdir(real):
            # To remove or rename a granted folder is to write the one that holds it.
            return FileAccess(True, given, os.path.dirname(real)).refusal(self.chain)
        readable = plan.grants(real, write=False) and not plan.denies(real)
        if readable and plan.grants(real, write=True) and not plan.keeps_read_only(real):
            return None
        write = readable or not os.path.lexists(real)
        if write and self._supervised and plan.checks_writes:
            # The supervisor would have seen it.
            return None
        return FileAccess(write, given, real).refusal(self.chain)

    def _access(
        self,
        write: bool,
        real: str,
        aliases: tuple[str, ...],
        protected: str | None,
        is_link: bool = False,
    ) -> FileAccess:
        is_trail = protected in self._core.trail.names
        access = FileAccess(
            write, real, real, aliases, is_link=is_link, is_trail=is_trail, protected_root=protected
        )
        # A plan seals only what its grants meet, but no further grant would help either.
        lasting, plan = self._core.part(ProtectedPaths), self._plan
        plan = plan and plan._replace(sealed=(*plan.sealed, lasting.sealed, lasting.copies))
        return replace(access, is_sealed=bool(plan and plan.seals(real)))

    def _admit_file(self, access: FileAccess) -> None:
        try:
            self._core.gate.check("child_write" if access.write else "child_read", access)
        except Refusal as refusal:
            for name in (access.real, *access.aliases):
                _remember(self._refused_files, name, self._hinted(refusal))
            raise

    def _may_change_config(self, tampering: Tampering, path: str, content: bytes) -> bool:
        if why := tampering.objection_to_config(path, content):
            refusal = Refusal(
                f"write of '{path}' blocked by profile '{self.chain.active_name}'",
                f"it decides the next run of git, and {why}; do that outside the sandbox",
            )
            _remember(self._refused_files, path, refusal.text)
            self._core.gate.refuse("child_write", path, refusal)
        self._core.gate.record("child_git_config", path)
        return True

    def _read_hidden(self, real: str) -> None:
        self._core.part(Files).note_hidden("child_read_hidden", real, self.chain)

    def _admit_socket(self, event: str, request: Request) -> bool:
        try:
            self._core.gate.admit(event, request)
        except Refusal as refusal:
            self._remember_trouble(refusal.text)
            raise
        return True

    def _admit_for_good(self, event: str, request: Request) -> bool:
        with self._narrowing:
            self._admit_socket(event, request)
            self._irrevocable.add(request)
        return True

    def _socket_refused(self, target: str) -> None:
        refusal = Refusal(
            f"{target} blocked by profile '{self.chain.active_name}'",
            "a confined process has only TCP, and Unix stream sockets, its own or with a path",
        )
        self._remember_trouble(refusal.text)
        self._core.gate.refuse("child_connect", target, refusal)

    def _terminal_refused(self, path: str) -> None:
        refusal = Refusal(
            f"the terminal '{path}' blocked by profile '{self.chain.active_name}'",
            "a confined process has only the terminals that it was given or has made",
        )
        self._remember_trouble(refusal.text)
        self._core.gate.refuse("child_read", path, refusal)

    def _addresses_of(self, name: str) -> list[str]:
        lookup = self._destinations.lookup_of(normal_host(name))
        self._admit_socket("child_lookup", lookup)
        return list(self._destinations.resolve(lookup.target))

    def _may_connect(self, spelt: str, port: int, holder: str) -> str:
        """The route: "direct", "carry", "relay" or none. `holder` is who listens there."""
        address = str(address_of(spelt))
        if holder == "jail":
            self._core.gate.record("child_connect", f"{join_authority(address, port)} (its own)")
            return "direct"
        connection = self._destinations.connection_to(address, port)
        if holder == "nobody" and connection.refusal(self.chain):
            # No rule is to blame, and the child may be waiting for its own server to start.
            return ""
        self._admit_socket("child_connect", connection)
        if self.chain.sensitive:
            for target in self._destinations.targets_at(address, port):
                source = Source(f"a connection to {connection.detail}", targets=(target,))
                self._core.marks.receive(source, (SENSITIVE,))
            # The turn may have dropped this very connection.
            if self.narrow() or not self._still_allows(address, port):
                return ""
        if not connection.raw_to:
            return "relay"
        return "carry" if self._plan and self._plan.carried else "direct"

    def _still_allows(self, address: str, port: int) -> bool:
        connection = self._destinations.connection_to(address, port)
        if self._ended_by or not connection.refusal(self._core.gate.chain):
            return not self._ended_by
        with suppress(Refusal):
            self._admit_socket("child_connect", connection)
        return False

    def _keep_dialled(self, real: socket.socket | None = None) -> int:
        """A message holds one descriptor, so the real end of a connection comes ahead."""
        if not real:
            return 0
        self._dialled[id(real)] = real
        return id(real)

    def _carry(self, number: int, spelt: str, port: int, ours: socket.socket | None = None) -> bool:
        real, address = self._dialled.pop(number), str(address_of(spelt))
        carried = Carried(address, port, (ours, real) if ours else (real,))
        with self._narrowing:
            if ours and self._still_allows(address, port):
                return self._carrier.carry(carried)
        self._carrier.release(carried)
        return False

    def _take_connection(
        self, spelt: str, port: int, connection: socket.socket | None = None
    ) -> bool:
        """There is none if this process has run out of descriptors."""
        from pipe_lang.drivers.net.relay.relay import Relay

        if self._relay is None:
            self._relay = Relay(self._core, self._destinations, self._remember_trouble)
        if not connection:
            return False
        # A copy, since TLS takes the socket over.
        copies = (connection.dup(),) if self.chain.markable else ()
        self._carrier.hold(held := Carried(str(address_of(spelt)), port, copies))
        return self._relay.take(connection, held.address, port, lambda: self._carrier.release(held))

    def _remember_trouble(self, text: str) -> None:
        with self._remembering:
            _remember(self._refused_sockets, text, text)

    def _may_listen(self, spelt: str, port: int, can_narrow: bool) -> str:
        """Gives "loopback" if the socket must be kept to that interface."""
        address = ListenRule(str(address_of(spelt.partition("%")[0])), port)
        if can_narrow and address.host in ("0.0.0.0", "::"):
            narrowed = ListenRule("localhost", port)
            if Listening(address).refusal(self.chain) and not Listening(narrowed).refusal(
                self.chain
            ):
                address = narrowed
        self._admit_for_good("child_listen", Listening(address))
        self._core.environment.vault.own_ports.add(port)
        return "loopback" if address.host == "localhost" else "as asked"

    def _may_use_link(self, write: bool, real: str, device: int, inode: int) -> list[str]:
        """A file with several hard links is judged by its other names too. Gives those names."""
        status = status_of(real)
        if status is None or (status.st_dev, status.st_ino) != (device, inode):
            return []
        others = self._shared.hard_links.other_names(status, self.chain, write=write)
        protected = self._core.part(ProtectedPaths).hard_link_to(status) if write else None
        is_trail = write and self._core.trail.is_file(status)
        is_denied = self._plan and any(map(self._plan.denies, others))
        if is_denied or (write and others) or protected or is_trail:
            access = self._access(write, real, others, protected)
            self._admit_file(replace(access, is_trail=is_trail))
        return [real, *others]


def _is_unread_git(path: str, plan: Plan) -> bool:
    return path.endswith(("/.git", "/.git/HEAD")) and not plan.grants(path, write=False)


def _remember(refusals: dict[str, str], subject: str, text: str) -> None:
    refusals.pop(subject, None)
    refusals[subject] = text
    if len(refusals) > _MAX_REMEMBERED:
        del refusals[next(iter(refusals))]
