"""What a call of a builtin does: its effects, its callbacks, and its changes to the sandbox."""

from abc import ABC
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from pipe_lang.analysis.calls import Calls
from pipe_lang.analysis.effects import Act, acts_of, command_line, verdict_on
from pipe_lang.analysis.findings import WARNING, Diagnostic, Use
from pipe_lang.analysis.flow import Flow
from pipe_lang.analysis.known import UNKNOWN, Closure, Container, Known, is_constant, plain, text_of
from pipe_lang.analysis.profiles import Sandbox, stated_profile
from pipe_lang.analysis.state import Mode, Pending
from pipe_lang.api.inspector import Inspector
from pipe_lang.core.policy.tool_access import is_offered
from pipe_lang.core.policy.tool_rules import Callee
from pipe_lang.errors import PipeError, Position, Refusal
from pipe_lang.runtime.declaration import Declaration, Effect
from pipe_lang.runtime.signature import Signature, signature_of

FURTHER_PROFILES = "unless a further profile changes that"

_RUNS_TOOLS = ("ai_run", "ai_with_tools", "mcp_serve_stdio", "mcp_serve_sse")
_STARTS_A_TASK = ("spawn", "go")
IN_A_TASK = "a task's error is lost unless its value is used"


class BuiltinCalls(Calls, ABC):
    def __init__(
        self, inspector: Inspector, declarations: Mapping[str, Declaration], sandbox: Sandbox
    ) -> None:
        super().__init__(inspector, declarations, sandbox)
        # Once this is so, a module that is missing now may be there by the time it is imported.
        self.may_have_written = False
        self.unused_tools: dict[str, Pending] = {}
        self._tools: dict[str, Pending] = {}
        self._declared: dict[Position, Known] = {}
        self._may_enter_profile = False
        self.flow = Flow(self.findings, sandbox.chain)
        self._signatures: dict[str, Signature] = {}

    def call_builtin(self, node: Any, builtin: Declaration, given: Sequence[Known] | None) -> Known:
        if builtin.name not in self._signatures:
            self._signatures[builtin.name] = signature_of(builtin)
        signature = self._signatures[builtin.name]
        if given is None:
            given = [UNKNOWN] * len(signature.parameters)
        if not self._has_enough(node, builtin, signature, len(given)) or self.mode.dead:
            return UNKNOWN
        names = (parameter.name for parameter in signature.parameters)
        arguments = dict(zip(names, given, strict=False))
        if signature.parameters and (last := signature.parameters[-1]).repeated:
            arguments[last.name] = given[len(signature.parameters) - 1 :]
        if builtin.name == "exec" and type(words := arguments["command"]) is Container:
            # A list of words, unless something may have changed it since.
            is_known = words.era == self.era and isinstance(words.content, list)
            arguments["command"] = command_line(list(words.content)) if is_known else UNKNOWN
        for act in acts_of(builtin, arguments):
            self.perform(node, act)
        if builtin.effect is Effect.SANDBOX:
            return self._change_sandbox(node, builtin.name, arguments)
        if builtin.name == "ai_provider":
            self.flow.is_scripted = next(iter(arguments.values())) == "script"
        if builtin.name == "ai_tool":
            self._register_tool(node, arguments["name"], arguments["function"])
            name, parameters = arguments["name"], plain(arguments["parameters"], self.era)
            self.flow.add_tool(name, parameters, self.frame.unit.position(node))
            return None
        self._run_tools(node, builtin.name, arguments)
        self._hand_over(node, builtin, given)
        self.ended |= builtin.name in ("raise", "exit")
        return UNKNOWN

    def perform(self, node: Any, act: Act) -> None:
        if self.mode.dead:
            return
        position, profile = self.frame.unit.position(node), self.sandbox.chain.active_name
        use = Use(act.effect.value, act.builtin, act.subject, act.constant, position, profile)
        self.findings.add_use(use, self.mode.tools)
        self.may_have_written |= act.effect in (Effect.FS_WRITE, Effect.EXEC)
        if verdict := verdict_on(act, self.sandbox, self.inspector):
            unsure = "if it asks a model" if act.effect is Effect.AI else FURTHER_PROFILES
            self.refused(node, "refused", verdict.refusal, "" if verdict.certain else unsure)
        else:
            self.flow.add_act(act, self.sandbox.chain, in_tool=bool(self.mode.tools))

    def refused(self, node: Any, code: str, refusal: Refusal, doubt: str = "") -> None:
        self.fault(node, code, refusal.reason, refusal.cure, doubt=doubt)

    def _has_enough(
        self, node: Any, builtin: Declaration, signature: Signature, count: int
    ) -> bool:
        if signature.least <= count <= signature.most:
            return True
        error = signature.wrong_count(count)
        if count > signature.most and builtin.lenient:
            self.warn(node, "argument-count", f"{error.text}: the surplus is dropped", error.hint)
            return True
        self.fault(node, "argument-count", error.text, error.hint)
        return False

    def _hand_over(self, node: Any, builtin: Declaration, given: Sequence[Known]) -> None:
        """Functions among the arguments may be called, and lists and maps changed."""
        name, mode = builtin.name, self.mode
        if name in _STARTS_A_TASK:
            mode = mode.excused(IN_A_TASK)
        elif name == "assert_error":
            mode = mode.excused("assert_error expects an error")
        elif any(type(each) is Container and not each.content for each in given):
            mode = mode.excused("the collection may be empty")
        elif builtin.effect is Effect.CONSOLE:
            return
        takes = self._signatures[name].parameters
        for index, argument in enumerate(given):
            kind = takes[min(index, len(takes) - 1)].kind.description if takes else ""
            if type(argument) not in (Closure, Declaration) or "function" not in kind:
                self.lose_at(node, argument)
            elif builtin.effect is not Effect.PURE or name in _STARTS_A_TASK:
                self.put_off(argument, node, mode, self.sandbox)
            else:
                self.era += 1
                with self.maybe(mode):
                    self.lose(self.call_back(node, argument))
        if builtin.effect is Effect.PURE and not all(map(is_constant, given)):
            self.era += 1

    # Tools

    def _register_tool(self, node: Any, name: Known, function: Known) -> None:
        start, whole = text_of(name)
        title = start if whole else f"{start}... (line {node.line})"
        self.findings.add_tool(title)
        if function is UNKNOWN:
            position, profile = self.frame.unit.position(node), self.sandbox.chain.active_name
            self.findings.add_use(Use("unknown", "ai_tool", "", False, position, profile), (title,))
        mode = Mode(self.mode.excuse, later=True, tools=(title,))
        tool = Pending(function, node, self.frame, mode, self.sandbox)
        if replaced := self.unused_tools.get(title):
            self.pending.append(replaced)
        self._tools[title] = self.unused_tools[title] = tool
        self.doubt_sandbox(function)

    def _run_tools(self, node: Any, builtin: str, arguments: Mapping[str, Known]) -> None:
        if builtin in ("tool_call", "mcp_call"):
            name, whole = text_of(arguments["name"])
            mode = self.mode if builtin == "tool_call" else self.mode.excused("mcp_call catches it")
            if whole and name in self._tools:
                self._run_tool(name, mode)
        elif builtin in _RUNS_TOOLS:
            outer = self.sandbox
            globs: Known = None
            if builtin == "ai_run":
                options = arguments["options"]
                is_known = type(options) is Container and options.era == self.era
                stated = options.content if is_known else None
                stated = stated if isinstance(stated, dict) else {"profile": UNKNOWN}
                arguments = {"profile": stated.get("profile")}
                globs = plain(stated.get("tools"), self.era)
            for value in (arguments.get("max_rounds"), arguments.get("profile")):
                if value is UNKNOWN:
                    self.sandbox = self.sandbox.inexact()
                    self._may_enter_profile = True
                elif type(value) is str and not value.lstrip("+-").isdigit() and value:
                    self._switch(node, "with_sandbox", value)
            with self.flow.agent(self.sandbox, self.frame.unit.position(node), builtin):
                for name in list(self._tools):
                    if type(globs) is not list or any(fnmatchcase(name, str(g)) for g in globs):
                        self._run_tool(name, self.mode)
            self._leave_scope(outer)

    def _run_tool(self, name: str, mode: Mode) -> None:
        tool, outer = self._tools[name], self.sandbox
        if name in mode.tools or not is_offered(Callee(name), outer.chain):
            return
        self.unused_tools.pop(name, None)
        # A tool runs under the scope that it was registered in, too.
        chain = outer.chain.joined(tool.sandbox.chain)
        self.sandbox = replace(outer, chain=chain, exact=outer.exact and chain == outer.chain)
        mode = mode._replace(tools=(*mode.tools, name), later=True).excused(tool.mode.excuse)
        with self.within(tool.frame), self.maybe(mode):
            self.lose(self.call_back(tool.node, tool.function))
        self._leave_scope(outer)

    # The sandbox

    def warn_if_no_profile_is_entered(self, names: Collection[str]) -> None:
        """`names` are those in the main file. One that only declares may be meant for import."""
        if self._may_enter_profile or "set_sandbox" in names or "with_sandbox" in names:
            return
        if self._declared and self.findings.report().effects:
            position, name = next(iter(self._declared.items()))
            shown = f'"{name}"' if type(name) is str else "NAME"
            message = "this profile limits nothing, because no profile is ever entered"
            hint = f"enter it: set_sandbox {shown}"
            self.findings.add(Diagnostic(WARNING, "unused-profile", message, position, hint))

    def _change_sandbox(self, node: Any, builtin: str, arguments: Mapping[str, Known]) -> Known:
        name = arguments.get("name")
        if builtin == "sandbox_profile":
            self._declare(node, name, arguments["config"])
        elif builtin == "sandbox_lock":
            self._attempt(node, lambda sandbox: sandbox.with_lock(name))
        elif builtin == "set_sandbox":
            self._switch(node, builtin, name)
        elif builtin == "with_sandbox":
            outer = self.sandbox
            self._switch(node, builtin, name)
            result = self.call_back(node, arguments["function"])
            self._leave_scope(outer)
            return result
        return UNKNOWN

    def _declare(self, node: Any, name: Known, config: Known) -> None:
        def declared(sandbox: Sandbox) -> Sandbox:
            is_known = type(config) is Container and config.era == self.era
            if not (is_known and isinstance(config.content, dict)):
                return sandbox.with_doubtful(name)
            keys = {key: plain(value, self.era) for key, value in config.content.items()}
            where = self.inspector.surroundings(sandbox.chain)
            profile = stated_profile(text_of(name)[0], keys, where)
            if profile is None or type(name) is not str:
                return sandbox.with_doubtful(name)
            self.flow.add_profile(profile)
            whole = all(value is not UNKNOWN for value in keys.values())
            return sandbox.with_profile(profile, whole=whole)

        if self._attempt(node, declared):
            self._declared[self.frame.unit.position(node)] = name
        else:
            # One fault is enough: entering this profile is not reported as a second.
            self.sandbox = self.sandbox.with_doubtful(name)

    def _switch(self, node: Any, builtin: str, name: Known) -> None:
        self._may_enter_profile = True
        self._attempt(node, lambda sandbox: sandbox.entered(builtin, name))

    def _attempt(self, node: Any, change: Callable[[Sandbox], Sandbox]) -> bool:
        try:
            self.sandbox = change(self.sandbox)
        except Refusal as refusal:
            # The variables come from the first profile in the chain, which may not be known.
            unsure = not self.sandbox.exact and "key 'env'" in refusal.text
            self.refused(node, "ratchet", refusal, FURTHER_PROFILES if unsure else "")
            if unsure:
                self.sandbox = self.sandbox.inexact()
            return False
        except PipeError as error:
            self.fault(node, "bad-profile", f"sandbox_profile: {error.text}")
            return False
        return True

    def _leave_scope(self, outer: Sandbox) -> None:
        self.sandbox = replace(
            self.sandbox, chain=outer.chain, exact=outer.exact, scoped=outer.scoped
        )
