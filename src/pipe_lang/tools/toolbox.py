"""The tools of one runtime, as builtins, models and MCP clients use them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from pipe_lang.core.tool_admission import LOCAL, Ask, Tool
from pipe_lang.errors import Fault
from pipe_lang.runtime.context import Context, Service
from pipe_lang.values import Value

if TYPE_CHECKING:
    from pipe_lang.tools.validation import Validator


class Toolbox(Service):
    """Adds the check of a tool's schema to `ToolAdmission`, which decides all else."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._admission = admission = self.task.tools
        self.add, self.find, self.on_change = admission.add, admission.find, admission.on_change
        self.registered, self.offered = admission.registered, admission.offered
        # Whether a bridged tool's arguments are checked only if a rule is on some of them.
        self.leaves_validation_to_servers = False
        self._validators: WeakKeyDictionary[Tool, Validator] = WeakKeyDictionary()

    def call(self, name: str, arguments: Mapping[str, Value], *, ask: Ask | None = None) -> Value:
        return self._admission.call(name, arguments, self._problem_with, ask)

    def _problem_with(
        self, tool: Tool, arguments: Mapping[str, Value], ruled: set[str]
    ) -> str | None:
        is_lenient = self.leaves_validation_to_servers and tool.source != LOCAL
        if is_lenient and not ruled:
            return None
        from pipe_lang.tools.validation import UnusableSchema, Validator

        try:
            if tool not in self._validators:
                self._validators[tool] = Validator(tool.schema, is_own=tool.source == LOCAL)
            if not is_lenient:
                return self._validators[tool].problem(arguments)
            # A server may read a value of another type, or under another name, as the ruled one.
            return self._validators[tool].problem(arguments, needed=ruled)
        except UnusableSchema as flaw:
            # A server checks its own arguments, so its odd schema need not cost the user the tool.
            if tool.source != LOCAL:
                return None
            raise Fault(f"the schema of tool '{tool.name}' is invalid: {flaw}") from None
