"""One walk over a program, for what lowering must know before it reaches a node."""

from collections.abc import Iterator
from typing import Any

from pipe_lang.syntax import tree


class Facts:
    """How one function, or a file's top level, uses names."""

    def __init__(self) -> None:
        self.assigned: set[str] = set()
        # Bound here whatever an enclosing function has: loop variables, declarations and the like.
        self.declared: set[str] = set()
        # Every name in it, and those in the functions nested in it.
        self.mentioned: set[str] = set()
        self.shared: set[str] = set()
        self.nested: list[Facts] = []
        self.imports_all = False
        self.returns = False
        self.calls = False
        self.size = 0  # How many nodes it has, roughly.
        # Names whose variables can change other than by the statements in their order.
        self.assigned_by_nested: set[str] = set()
        self.in_defers: set[str] = set()


class Survey:
    def __init__(self, program: tree.Program) -> None:
        self.top = Facts()
        # The names that are called, each with the numbers of arguments that it is given.
        self.called: dict[str, set[int]] = {}
        # Those that are assigned a sum or a join that starts with themselves.
        self.extended: set[str] = set()
        self.exported: set[str] = set()
        self.has_repairs = False
        # These four are keyed by the `id` of a node.
        self.functions: dict[int, Facts] = {}
        self.scope_numbers: dict[int, int] = {}
        self.matches_with_closures: set[int] = set()
        self.returning_statements: set[int] = set()
        for statement in program.statements:
            self.top.returns = False
            self._visit(statement, self.top)
            if self.top.returns:
                self.returning_statements.add(id(statement))

    def _visit(self, node: Any, facts: Facts) -> None:
        facts.size += 1
        kind = type(node)
        if kind is tree.Name:
            facts.mentioned.add(node.name)
        elif kind is tree.Lambda or kind is tree.Function:
            self._function(node, facts)
        elif kind is tree.Match:
            self._match(node, facts)
        elif kind is tree.Defer:
            self._defer(node, facts)
        elif kind is not tree.Literal:
            if kind in _NOTED:
                self._note(node, facts)
            # The name after `catch` is only bound. Whether it is also read is worth knowing.
            skipped = node.variable if kind is tree.Try else None
            for child in node:
                if isinstance(child, tuple) and child is not skipped:
                    self._visit(child, facts)

    def _note(self, node: Any, facts: Facts) -> None:
        facts.calls |= type(node) in _CALLING
        self.has_repairs |= type(node) is tree.Try and node.repair_source is not None
        match node:
            case tree.Call(callee=tree.Name(name=name), arguments=arguments):
                self.called.setdefault(name, set()).add(len(arguments))
            case tree.CallStage(callee=tree.Name(name=name), arguments=arguments):
                is_placed = any(type(each) is tree.Name and each.name == "_" for each in arguments)
                self.called.setdefault(name, set()).add(len(arguments) + (not is_placed))
            case tree.Assign(name=name, value=value):
                facts.assigned.add(name)
                facts.mentioned.add(name)
                if type(value) is tree.Binary and value.first[2:] == (name,):
                    self.extended.add(name)
            case tree.Return():
                facts.returns = True
            case tree.ForIn(variable=bound) | tree.Try(variable=bound) if bound:
                facts.declared.add(bound.name)
            case tree.Import(alias=None):
                facts.imports_all = True
            case tree.Import() | tree.Enum() | tree.Struct():
                facts.declared.update(_declared_by(node))
            case tree.Export() if facts is self.top:
                self.exported.update(_declared_by(node.declaration))

    def _function(self, node: tree.Lambda | tree.Function, outer: Facts) -> None:
        outer.declared.update(_declared_by(node))
        facts = self.functions[id(node)] = Facts()
        self.scope_numbers[id(node)] = len(self.scope_numbers) + 1
        self._visit(node.body, facts)
        outer.assigned_by_nested |= facts.assigned | facts.assigned_by_nested
        # A parameter hides the name from here inward, for reading and for assigning.
        visible = facts.mentioned - {parameter.name for parameter in node.parameters}
        outer.mentioned |= visible
        outer.shared |= visible
        outer.size += facts.size
        outer.nested.append(facts)

    def _defer(self, node: tree.Defer, facts: Facts) -> None:
        before, facts.mentioned = facts.mentioned, set()
        declared, facts.declared = facts.declared, set()
        self._visit(node.value, facts)
        facts.in_defers |= facts.mentioned | facts.declared
        declared |= facts.declared
        facts.declared = declared
        facts.calls = True
        before |= facts.mentioned
        facts.mentioned = before

    def _match(self, node: tree.Match, facts: Facts) -> None:
        self._visit(node.subject, facts)
        for arm in node.arms:
            self.scope_numbers[id(arm)] = len(self.scope_numbers) + 1
            earlier = len(facts.nested)
            self._visit(arm, facts)
            closures = facts.nested[earlier:]
            if any(name in each.mentioned for name in arm_names(arm) for each in closures):
                self.matches_with_closures.add(id(node))


_CALLING = frozenset({tree.Call, tree.CallStage, tree.BareStage, tree.CompareOrCall})
_NOTED = _CALLING | {
    *(tree.Assign, tree.Return, tree.ForIn, tree.Try),
    *(tree.Import, tree.Enum, tree.Struct, tree.Export),
}


def _declared_by(node: tree.Statement) -> list[str]:
    if isinstance(node, tree.Assign | tree.Function | tree.Struct):
        return [node.name]
    if isinstance(node, tree.Enum):
        return [member.name for member in node.members]
    if isinstance(node, tree.Import) and node.alias:
        return [node.alias.name]
    return []


def arm_names(arm: tree.Arm) -> Iterator[str]:
    """The names that make up the arm's scope."""
    written = [arm.binding]
    for pattern in arm.patterns:
        if isinstance(pattern, tree.ListPattern):
            written += [*pattern.items, pattern.rest]
        elif isinstance(pattern, tree.MapPattern):
            written += [name for _, name in pattern.entries]
    return (each.name for each in written if each and each.name != "_")
