"""The decision on one tool call."""

from collections.abc import Mapping
from dataclasses import dataclass

from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.policy.tool_rules import Callee
from pipe_lang.errors import Refusal
from pipe_lang.values import Value


def is_offered(tool: Callee, chain: Chain) -> bool:
    return not any(entry.profile.tools and entry.profile.tools.hides(tool) for entry in chain)


@dataclass(frozen=True)
class ToolCall:
    # The tool's name, then its arguments as JSON.
    detail: str
    tool: Callee
    arguments: Mapping[str, Value]

    def refusal(self, chain: Chain) -> Refusal | None:
        for entry in reversed(chain):
            rules = entry.profile.tools
            if rules and (objection := rules.objection(self.tool, self.arguments)):
                reason = f"tool '{self.tool.name}' blocked by profile '{entry.name}'"
                return Refusal(reason, objection)
        return None

    def ruled_arguments(self, chain: Chain) -> set[str]:
        """The names of the arguments that some rule on this tool looks at."""
        return {
            glob.argument
            for entry in chain
            if (rules := entry.profile.tools)
            for rule in (*(rules.allow or ()), *rules.ask, *rules.deny)
            if rule.arguments and rule.names(self.tool, wholly=False)
            for glob in rule.arguments
        }

    def asking_profile(self, chain: Chain) -> str | None:
        """The name of a profile that wants this call approved."""
        for entry in reversed(chain):
            if entry.profile.tools and entry.profile.tools.asks(self.tool, self.arguments):
                return entry.name
        return None
