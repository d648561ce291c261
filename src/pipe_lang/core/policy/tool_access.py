"""The decision on one tool call."""

from collections.abc import Mapping
from dataclasses import dataclass

from pipe_lang.core.policy.scope import Chain, ProfileEntry
from pipe_lang.core.policy.tool_rules import Callee
from pipe_lang.errors import Refusal
from pipe_lang.values import Value


def is_offered(tool: Callee, chain: Chain) -> bool:
    for entry in chain.with_tool_rules:
        if entry.profile.tools and entry.profile.tools.hides(tool):
            return False
    return not chain.spans_callers


@dataclass(frozen=True)
class ServerUse:
    """Asking a server for anything but a tool. A caller who is denied all its tools may not."""

    prefix: str
    server: str

    @property
    def detail(self) -> str:
        return self.server

    def refusal(self, chain: Chain) -> Refusal | None:
        if chain.spans_callers:
            return Refusal(f"server '{self.server}' is another caller's")
        # No rule names this tool, so only a glob for all of them matches it.
        any_tool = Callee(f"{self.prefix}\0", (f"{self.server}_\0",))
        for entry in chain:
            if entry.origin.caller and entry.profile.tools and entry.profile.tools.hides(any_tool):
                return Refusal(
                    f"server '{self.server}' blocked by profile '{entry.name}'",
                    f'its resources and prompts need a rule that allows "{self.prefix}*"',
                )
        return None


def turned_by(entry: ProfileEntry) -> str:
    """What brought this entry into force, if a mark did."""
    kinds = (kind for kind, follower in entry.origin.followers.items() if follower is entry)
    return next((f"{kind} data came from {entry.marks[kind]}" for kind in kinds), "")


@dataclass
class Offer:
    """What a person may allow besides the one call. Whoever asks notes if they did."""

    text: str
    is_taken: bool = False


@dataclass(frozen=True)
class ToolCall:
    # The tool's name, then its arguments as JSON.
    detail: str
    tool: Callee
    arguments: Mapping[str, Value]

    def refusal(self, chain: Chain) -> Refusal | None:
        if chain.spans_callers:
            return Refusal(f"tool '{self.tool.name}' is another caller's")
        for entry in chain.with_tool_rules:
            rules = entry.profile.tools
            if rules and (objection := rules.objection(self.tool, self.arguments, entry.known)):
                reason = f"tool '{self.tool.name}' blocked by profile '{entry.name}'"
                if cause := turned_by(entry):
                    reason += f", since {cause}. Nothing was done"
                return Refusal(reason, objection)
        return None

    def ruled_arguments(self, chain: Chain) -> set[str]:
        """The names of the arguments that some rule on this tool looks at."""
        return {
            glob.argument
            for entry in chain.with_tool_rules
            if (rules := entry.profile.tools)
            for rule in (*(rules.allow or ()), *rules.ask, *rules.deny)
            if rule.arguments and rule.names(self.tool, wholly=False)
            for glob in rule.arguments
        }

    def askers(self, chain: Chain) -> dict[ProfileEntry, list[str]]:
        """The entries that want this call approved, each with the recipients it does not know."""
        return {
            entry: strangers
            for entry in chain.with_tool_rules
            if (rules := entry.profile.tools)
            and (strangers := rules.asks(self.tool, self.arguments, entry.known)) is not None
        }
