"""`s: s ++ piece` and `s += piece`, in time that does not grow with the string `s`.

CPython extends a string in place when one local holds the only reference to it. So the string goes
to a temporary, and the variable lets go of it while it is extended. No other task runs meanwhile,
because CPython switches threads only at calls and loops.
"""

import ast
from collections.abc import Sequence

from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.emitter import Destination
from pipe_lang.compiler.expressions import fold
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Known, Operand, Quick, Test, derived, held_in, literal
from pipe_lang.compiler.optimiser.shapes import Shape
from pipe_lang.syntax import tree


class Extension:
    """A chain of `+` and `++`, as its first operand and the rest.

    The rest is joined first, starting from "", which fails just as the first operand would. If
    that is no string after all, the rest starts from it instead, and is the whole result.
    """

    def __init__(self, low: Lowering, chain: tree.Binary) -> None:
        self._low = low
        self.text, self._pieces = low.temporary(), low.temporary()
        self._site = low.site(chain.operations[0])
        low.deliver_operand(low.speculate(chain.first), self.text)
        self._is_text = py.has_type(py.load(self.text), "str")
        self._start = Quick((Test(self._is_text, self.text),), py.constant(""), Known(str))
        general = py.choose(self._is_text, py.constant(""), py.load(self.text))
        self._rest = fold(low, Operand(general, quick=self._start), chain.operations)

    def join_pieces(self) -> None:
        self._low.deliver_operand(self._rest, self._pieces)

    def are_strings(self) -> ast.expr:
        both = py.both_have_type(py.load(self.text), py.load(self._pieces), "str")
        return py.every([both, py.passes_checkpoint()])

    def in_place(self) -> ast.stmt:
        return py.extend_in_place(self.text, py.load(self._pieces), self._site)

    def let_go(self) -> ast.stmt:
        """Or the next extension, through another temporary, would have to copy the string."""
        return py.assign(self.text, py.constant(None))

    def general(self) -> ast.expr:
        text, pieces = py.load(self.text), py.load(self._pieces)
        return py.choose(self._is_text, py.runtime("concat", text, pieces, site=self._site), pieces)

    def release_and_extend(self, storage: str) -> None:
        extend = [py.assign(storage, py.constant("")), self.in_place()]
        checked = py.if_(self.are_strings(), extend, [py.assign(self.text, self.general())])
        quick = self._rest.quick
        if quick and quick.kind is str:
            self._low.either(
                derived(quick.code, None, self._start, quick),
                [py.assign(self._pieces, quick.code), *extend],
                [py.assign(self._pieces, self._rest.code), checked],
            )
        else:
            self.join_pieces()
            self._low.emit(checked)


def append(low: Lowering, node: tree.Assign, destination: Destination) -> bool:
    """Lower the assignment, if it may extend a string."""
    if not (storage := low.variables.storage_of(node.name)):
        return False
    if type(node.value) is tree.If and _extends_in_a_branch(node.value, node.name):
        low.into(_assigning_in_branches(node, node.value), destination)
        return True
    if not (chain := _chain_from(node.value, node.name)):
        return False
    shape = low.variables.shapes.get(storage)
    is_number = shape and shape.steady and shape.kind in (int, float)
    if not _may_join(chain) or (is_number and not _is_text(chain)):
        return False
    extension = Extension(low, chain)
    extension.release_and_extend(storage)
    low.variables.assign(node.name, held_in(extension.text))
    low.learn(node.name, None, Shape(str) if _is_text(chain) else None)
    if destination:
        low.deliver(py.load(extension.text), destination)
    low.emit(extension.let_go())
    return True


def _chain_from(node: tree.Statement, name: str) -> tree.Binary | None:
    """`node` as one chain, if that starts with the variable. `(s ++ a) ++ b` does."""
    if type(node) is not tree.Binary:
        return None
    if inner := _chain_from(node.first, name):
        return inner._replace(operations=inner.operations + node.operations)
    return node if type(node.first) is tree.Name and node.first.name == name else None


def _extends_in_a_branch(choice: tree.If, name: str) -> bool:
    """Only where every way through is one expression, so that no `defer` can tell."""
    if choice.otherwise is None:
        return False
    bodies = [each.body for each in choice.branches] + [choice.otherwise]
    values = [statement for body in bodies for statement in body.statements]
    if len(values) > len(bodies) or not all(isinstance(each, tree.Expression) for each in values):
        return False
    return any((chain := _chain_from(each, name)) and _is_text(chain) for each in values)


def _assigning_in_branches(node: tree.Assign, choice: tree.If) -> tree.If:
    def assigning(body: tree.Block) -> tree.Block:
        (value,) = body.statements
        assert isinstance(value, tree.Expression)
        return body._replace(statements=(node._replace(value=value),))

    assert choice.otherwise
    branches = tuple(each._replace(body=assigning(each.body)) for each in choice.branches)
    return choice._replace(branches=branches, otherwise=assigning(choice.otherwise))


def last_arguments(low: Lowering, written: Sequence[tree.Expression]) -> list[Operand]:
    """Those of a tail call, after which no local is read. So one may let go of its string."""
    arguments, growing = [], []
    for each in written:
        if type(each) is tree.Binary and (name := _extended_local(low, each)):
            extension = Extension(low, each)
            extension.join_pieces()
            growing.append((name, extension))
            arguments.append(held_in(extension.text, object))
        else:
            arguments.append(low.hold(low.value(each)))
    for name, extension in growing:
        low.variables.assign(name, literal(""))
        general = py.assign(extension.text, extension.general())
        low.emit(py.if_(extension.are_strings(), [extension.in_place()], [general]))
    return arguments


def _extended_local(low: Lowering, chain: tree.Binary) -> str:
    if type(chain.first) is not tree.Name or not _may_join(chain):
        return ""
    name = chain.first.name
    shape = low.variables.shapes.get(low.variables.home_of(name))
    is_text = _is_text(chain) or (shape and shape.kind is str)
    # Only a local that no closure sees can be reused.
    return name if is_text and low.variables.read(name, chain).reuse else ""


def extends_entry(low: Lowering, node: tree.Call) -> bool:
    """Whether this call of `set` looks as if it makes an entry's string longer."""
    container, key, chain = node.arguments
    if type(chain) is not tree.Binary:
        return False
    is_entry = type(chain.first) in (tree.Field, tree.Index, tree.Call)
    written_key = key.value if type(key) is tree.Literal else None
    return is_entry and joins_text(low, chain, container, written_key)


def joins_text(low: Lowering, chain: tree.Binary, container: tree.Expression, key: object) -> bool:
    """Whether `chain` likely joins strings, given that it starts with that entry or field."""
    variables, entry = low.variables, None
    if type(container) is tree.Name and (
        shape := variables.shapes.get(variables.home_of(container.name))
    ):
        entry = shape.fields.get(key) if type(key) is str else shape.item
    return _may_join(chain) and (_is_text(chain) or bool(entry and entry.kind is str))


def _may_join(chain: tree.Binary) -> bool:
    return all(
        each.operator in ("+", "++") and not _is_number(each.operand) for each in chain.operations
    )


def _is_text(node: tree.Expression) -> bool:
    if type(node) is tree.Binary:
        return any(each.operator == "++" or _is_text(each.operand) for each in node.operations)
    return type(node) is tree.Literal and type(node.value) is str


def _is_number(node: tree.Expression) -> bool:
    if type(node) is tree.Binary:
        return node.operations[-1].operator not in ("+", "++")
    return type(node) is tree.Unary or (type(node) is tree.Literal and type(node.value) is not str)
