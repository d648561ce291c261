"""Warnings of what a planted instruction could do with a model's tools."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipe_lang.analysis.effects import Act
from pipe_lang.analysis.findings import WARNING, Diagnostic, Findings
from pipe_lang.analysis.known import Known
from pipe_lang.analysis.profiles import Sandbox
from pipe_lang.core.policy.keys.files import granted_roots
from pipe_lang.core.policy.profile import Profile
from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.policy.tool_rules import Callee
from pipe_lang.errors import Position
from pipe_lang.runtime.declaration import Effect
from pipe_lang.tools.schema import declared_names

# Whatever reaches the network can both read outside text and send.
_ALL = {Effect.FS_READ, Effect.NET}


class Flow:
    def __init__(self, findings: Findings, operators: Chain) -> None:
        # The provider of tests obeys no instruction.
        self.is_scripted = False
        self._findings = findings
        self._profiles = [entry.profile for entry in operators]
        self._tools: dict[str, tuple[list[str], Position]] = {}
        # What the tools that are being followed can do, and how each MCP server was reached.
        self._reach: set[Effect] = set()
        self._servers: set[Effect] = set()

    def add_profile(self, profile: Profile) -> None:
        self._profiles.append(profile)

    def add_tool(self, name: Known, parameters: Known, position: Position) -> None:
        if type(name) is str and isinstance(parameters, dict):
            self._tools[name] = declared_names(parameters), position

    def add_act(self, act: Act, chain: Chain, *, in_tool: bool) -> None:
        if act.builtin.startswith("mcp_use_"):
            self._servers.add(act.effect)
        elif in_tool:
            self._reach |= _reach(act.effect, chain)

    @contextmanager
    def agent(self, sandbox: Sandbox, position: Position, builtin: str) -> Iterator[None]:
        """The block follows the tools that a model is offered."""
        outer, chain = self._reach, sandbox.chain
        self._reach = {each for effect in self._servers for each in _reach(effect, chain)}
        yield
        is_open = sandbox.exact and not any(entry.followers for entry in chain)
        if is_open and self._reach >= _ALL and builtin.startswith("ai_") and not self.is_scripted:
            message = (
                "this model's tools can read outside text, read files and send, "
                "so an instruction planted in that text can leak the files"
            )
            hint = "give the profile after_untrusted, or sensitive and after_sensitive"
            self._findings.add(Diagnostic(WARNING, "open-flow", message, position, hint))
        self._reach |= outer

    def warn_of_unchecked_recipients(self) -> None:
        stating = (e for p in self._profiles for e in (p, p.after_untrusted, p.after_sensitive))
        rules = [r for each in stating if each and each.tools for r in each.tools.allow or ()]
        for name, (parameters, position) in self._tools.items():
            for rule in rules:
                if rule.names(Callee(name), wholly=True) and (left := rule.left_out(parameters)):
                    listed = ", ".join(f"'{each}'" for each in left)
                    message = f'the rule "{rule}" leaves out {listed}, which may name a recipient'
                    found = Diagnostic(
                        WARNING, "unchecked-recipient", message, position, "add it to the rule's to"
                    )
                    self._findings.add(found)


def _reach(effect: Effect, chain: Chain) -> set[Effect]:
    """A child can do whatever its profile allows."""
    allowed = {Effect.FS_READ} if granted_roots(chain, write=False) else set()
    if all(entry.profile.network is not False for entry in chain):
        allowed.add(Effect.NET)
    return allowed if effect is Effect.EXEC else allowed & {effect}
