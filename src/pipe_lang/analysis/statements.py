"""Statements, and whole files."""

import posixpath
from collections.abc import Mapping
from dataclasses import replace

from pipe_lang.analysis.builtin_calls import FURTHER_PROFILES
from pipe_lang.analysis.control import Control
from pipe_lang.analysis.findings import ERROR, WARNING, Diagnostic
from pipe_lang.analysis.known import UNKNOWN, Frame, Known, Module, Unit
from pipe_lang.analysis.profiles import Sandbox
from pipe_lang.api.inspector import Inspector
from pipe_lang.core.policy.paths import within
from pipe_lang.drivers.files.modules import ModuleNotFound, NotDownloaded
from pipe_lang.errors import ParseError, PipeError
from pipe_lang.runtime.declaration import Declaration
from pipe_lang.syntax import tree
from pipe_lang.syntax.parser import parse


class Statements(Control):
    def __init__(
        self, inspector: Inspector, declarations: Mapping[str, Declaration], sandbox: Sandbox
    ) -> None:
        super().__init__(inspector, declarations, sandbox)
        # By real path. None while it loads.
        self._modules: dict[str, Frame | None] = {}

    def file(self, source: str, filename: str, real_path: str) -> Frame | None:
        """Follow a file's top level, and give its variables unless it does not parse."""
        try:
            unit = Unit(parse(source, filename), real_path)
        except ParseError as error:
            severity = WARNING if self.mode.excuse else ERROR
            for message, position, hint in error.problems:
                self.findings.add(Diagnostic(severity, "syntax", message, position, hint))
            return None
        self.frame = frame = self.new_frame(unit, None, unit.survey.top)
        self._modules[real_path] = None
        self.has_returned.append(False)
        for statement in unit.program.statements:
            self.ended = False
            self.statement(statement)
        self.run_deferred(unit.program.statements)
        self.has_returned.pop()
        self._modules[real_path] = frame
        return frame

    def statement(self, node: tree.Statement) -> Known:
        value: Known = None
        match node:
            case tree.Assign():
                value = self.value(node.value)
                self.assign(node.name, value)
            case tree.Function():
                self.bind(self.own_frame, node.name, value := self.closure(node))
            case tree.Struct():
                for field in node.fields:
                    self.lose(field.default and self.value(field.default))
                self.bind(self.own_frame, node.name, value := node)
            case tree.Enum():
                for number, member in enumerate(node.members):
                    self.bind(self.own_frame, member.name, number)
            case tree.Return():
                self.lose_at(node, node.value and self.value(node.value))
                self.has_returned[-1] |= not self.mode.dead
                self.ended = True
            case tree.Break() | tree.Continue():
                self.ended = True
            case tree.Import():
                self._import(node)
            case tree.Test():
                with self.maybe(None if node.hook else self.mode.excused("it fails only the test")):
                    self.block(node.body)
            case tree.Export():
                value = self.statement(node.declaration)
            case tree.Defer():
                pass
            case _:
                value = self.value(node)
        return value

    def _import(self, node: tree.Import) -> None:
        loaded, own = None if self.mode.dead else self._load(node), self.own_frame
        if loaded is None and not self.mode.dead:
            self.sandbox = self.sandbox.inexact().with_doubtful(UNKNOWN)
        exported = loaded.unit.survey.exported if loaded else set()
        values = loaded.values if loaded else {}
        public = {name: each for name, each in values.items() if name in exported or not exported}
        complete = loaded is not None and not loaded.opaque
        if node.alias:
            self.bind(own, node.alias.name, Module(node.path, public, complete))
            return
        own.opaque |= not complete
        for name, value in public.items():
            self.bind(own, name, value)

    def _load(self, node: tree.Import) -> Frame | None:
        inspector, importer = self.inspector, self.frame
        try:
            real = inspector.find_module(node.path, importer.unit.real_path)
            access = replace(inspector.module_access(real), given=node.path)
            source = "" if real in self._modules else inspector.read_module(real)
        except (PipeError, OSError) as error:
            text = error.text if isinstance(error, PipeError) else "it cannot be opened"
            missing = isinstance(error, ModuleNotFound)
            text = f"import not found: {node.path} ({text})" if missing else f"import: {text}"
            doubt = "unless the program writes it first" if self.may_have_written else ""
            if isinstance(error, NotDownloaded):
                doubt = "unless the run downloads it"
            self.fault(node, "import", text, doubt=doubt)
            return None
        if refusal := access.refusal(self.sandbox.chain):
            self.refused(node, "refused", refusal, "" if self.sandbox.exact else FURTHER_PROFILES)
        if real in self._modules:
            if self._modules[real] is None:
                self.fault(node, "import", f"circular import: {node.path} is still loading")
            return self._modules[real]
        shown = posixpath.relpath(real, inspector.cwd) if within(real, inspector.cwd) else real
        # Its top level is followed from its start, whenever that is.
        with self.within(mode=self.mode._replace(later=False)):
            return self.file(source, shown, real)
