"""Watching one run at the gate, for `pipe learn`.

The run is under a profile that limits nothing. Being a profile, it makes the run behave as it will
under the learned one: children are jailed, and protected paths and keys keep their rules. It starts
with no variables, and gains each one as the program asks for it.
"""

import os
import re
import threading
from collections.abc import Iterable, Mapping

from pipe_lang.core.policy.process_access import ProcessStart
from pipe_lang.core.policy.profile import NONE, Profile, parse_profile
from pipe_lang.core.policy.ratchet import Ratchet
from pipe_lang.core.policy.scope import Chain
from pipe_lang.errors import Fault
from pipe_lang.handles import Operator
from pipe_lang.learn.files import Place
from pipe_lang.learn.needs import Needs
from pipe_lang.learn.profile import Learned, learned, objections

_EXPANDED = re.compile(r"\$\{?([A-Za-z_]\w*)")
# A child has these anyway, and some of them on purpose with another value than the host's.
_GIVEN_TO_CHILDREN = frozenset({"HOME", "TMPDIR", "PATH", "PWD", "LANG", "TZ"})


class Observer:
    def __init__(
        self, operator: Operator, *, passed: Iterable[str], expected: Iterable[str]
    ) -> None:
        """`passed` variables go into the profile. `expected` ones do so once they are read."""
        # Variables to which a profile of the program's gives a value other than the host's.
        self.stated_otherwise: set[str] = set()
        self._operator = operator
        self._needs = Needs()
        self._unseen: set[str] = set()
        self._lock = threading.Lock()
        operator.sandbox.impose(Profile("learn"))
        # The one live entry that is ever changed, which only the operator's side may do.
        self._entry = operator.sandbox.root.chain.own[0]
        # A server is started afresh whenever the variables change, so they are best there early.
        for name in expected:
            self._show_variable(name)
        for name in passed:
            self._pass_variable(name)
        operator.gate.observer = self._see

    def profile(self, given_text: str) -> Learned:
        """Raises Fault if the run would not pass under it."""
        environment, needs = self._operator.environment, self._needs
        where = environment.surroundings(Chain())
        place = Place(environment.cwd, os.path.realpath(environment.home), given_text, _entries_in)
        with self._lock:
            keys, notes = learned(needs, self._operator.gate.ledger.total_spent, place, where)
            for objection in objections(keys, needs, where):
                raise Fault(f"no profile that could be learned lets this run pass: {objection}")
        return Learned(keys, [*notes, *self._cautions()])

    def _cautions(self) -> Iterable[str]:
        open_cells = [
            n for n, entry in self._needs.own_profiles.items() if entry.profile.env is None
        ]
        if open_cells and self._needs.variables:
            yield (
                f"the program's profile '{open_cells[0]}' states no env, so it now inherits "
                "this one's; give it `env: []` to keep the variables out of it"
            )
        if not self._needs.starts_programs:
            return
        yield (
            "not observed: which variables children read. They ran with a private home and only "
            'the variables in "env"; add others with --env NAME'
        )
        if not self._needs.child_files:
            self._unseen.add("the files and hosts that children used")
        for what in sorted(self._unseen):
            yield f"not observed on this machine: {what}; see pipe doctor, and add them yourself"

    def _see(self, event: str, fact: object, chain: Chain) -> None:
        # A profile of the program's own hides the variables that it does not state.
        is_open = len(chain.own) == 1
        with self._lock:
            match fact:
                case str() if event == "env":
                    if is_open and fact not in self._entry.loaded_variables:
                        self._pass_variable(fact)
                case Mapping() if is_open and event == "sandbox_profile":
                    self._pass_secrets(fact.get("secrets", {}))
                    if isinstance(fact.get("env"), list | dict):
                        self._pass_stated(fact["env"])
                case Profile() if fact is not NONE:
                    link = Ratchet(self._operator.environment.cwd).entry_for(fact, chain)
                    self._needs.own_profiles[fact.name] = link
                case ProcessStart() if is_open and event != "mcp_use_stdio":
                    self._pass_expanded(fact.detail)
            self._needs.note(event, fact, chain)

    def _pass_stated(self, stated: list[object] | dict[str, object]) -> None:
        of_host = self._operator.environment.of_host
        for name in stated:
            self._pass_variable(name)
        if isinstance(stated, dict):
            self.stated_otherwise |= {name for name in stated if stated[name] != of_host.get(name)}

    def _pass_secrets(self, stated: object) -> None:
        """Only the first profile can state a secret, and that is now ours."""
        where = self._operator.environment.surroundings(Chain())
        secrets = dict(self._entry.secrets)
        for name, secret in (parse_profile("", {"secrets": stated}, where).secrets or {}).items():
            hosts = (*secrets.get(name, secret).hosts, *secret.hosts)
            secrets[name] = secret._replace(hosts=tuple(dict.fromkeys(hosts)))
        vars(self._entry)["secrets"] = self._needs.secrets = secrets

    def _pass_expanded(self, command: str) -> None:
        for name in set(_EXPANDED.findall(command)) - _GIVEN_TO_CHILDREN:
            if name in self._operator.environment.of_host:
                self._pass_variable(name)

    def _pass_variable(self, name: object) -> None:
        if isinstance(name, str) and name.strip() and not re.search("[=*\0\udc80-\udcff]", name):
            self._needs.variables.add(name)
            self._show_variable(name)

    def _show_variable(self, name: str) -> None:
        # A new map, because another task may be going through the old one.
        value = self._operator.environment.of_host.get(name)
        vars(self._entry)["variables"] = {**self._entry.variables, name: value}


def _entries_in(folder: str) -> int:
    try:
        return len(os.listdir(folder))
    except OSError:
        return 0
