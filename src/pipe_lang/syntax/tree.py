"""The tree that the parser builds and that the compiler and the source tools read.

Nodes are named tuples: immutable, quick to make and cheap to import. Tell them apart with `match`
or `type(node)`, and key tables by `id(node)`: `==` and `hash` walk the subtree and ignore types.

Every node starts with `line` and `column`, counted from 1 in characters. They give the place to
mark when that node fails, which is its first token unless its docstring says otherwise.

Operator chains, pipelines and `else if` ladders are flat, however long. All other nesting is
bounded by `limits.MAX_NESTING`, so a recursive walk needs a few frames for each of those levels.
Parentheses leave no node: the parser has already drawn every conclusion that depends on them.
"""

from __future__ import annotations

from typing import TypeAlias

from pipe_lang.records import NamedTuple

# Simple expressions


class Literal(NamedTuple):
    """A number, string, `true`, `false` or `nil` (None). Never negative: `-1` is a `Unary`."""

    line: int
    column: int
    value: int | float | str | bool | None


class Name(NamedTuple):
    """An identifier: a variable read when it is an expression, else a name being bound."""

    line: int
    column: int
    name: str


class ListLiteral(NamedTuple):
    line: int
    column: int
    items: tuple[Expression, ...]


class Entry(NamedTuple):
    line: int
    column: int
    key: str
    value: Expression


class MapLiteral(NamedTuple):
    """Entries are in source order, and a key may be repeated."""

    line: int
    column: int
    entries: tuple[Entry, ...]


class Unary(NamedTuple):
    """`operator` is `-` or `!`; `not` is recorded as `!`."""

    line: int
    column: int
    operator: str
    operand: Expression


class Field(NamedTuple):
    """`target.name`, placed at the name."""

    line: int
    column: int
    target: Expression
    name: str


class Index(NamedTuple):
    """`target[key]`, placed at the `[`."""

    line: int
    column: int
    target: Expression
    key: Expression


class Slice(NamedTuple):
    """`target[start..end]`, placed at the `[`. A bound that was left out is None."""

    line: int
    column: int
    target: Expression
    start: Expression | None
    end: Expression | None


class Call(NamedTuple):
    """`f a b` or `f(a, b)`, placed where the callee is. Only `f()` has no arguments."""

    line: int
    column: int
    callee: Expression
    arguments: tuple[Expression, ...]


# Flat chains


class Operation(NamedTuple):
    """One link of a `Binary`, placed at the operator: `+ - * / % ** ++ == != < <= >=`."""

    line: int
    column: int
    operator: str
    operand: Expression


class Binary(NamedTuple):
    """A left fold: start from `first` and apply each operation (at least one) in turn.

    Precedence is already settled, so levels may be mixed: `a * b + c * d == e` is `a`, then `* b`,
    `+ Binary(c, * d)`, `== e`. `>` never appears here; see `CompareOrCall`.
    """

    line: int
    column: int
    first: Expression
    operations: tuple[Operation, ...]


class Logical(NamedTuple):
    """Two or more operands joined by the same `operator`, `&&` or `||`."""

    line: int
    column: int
    operator: str
    operands: tuple[Expression, ...]


class CallStage(NamedTuple):
    """`> f a b`, or `>> f a b` if `parallel`; placed where the callee is.

    The input replaces every argument that is the `Name` `_`, or else goes in front of them.
    """

    line: int
    column: int
    callee: Expression
    arguments: tuple[Expression, ...]
    parallel: bool


class BareStage(NamedTuple):
    """A vertical `> f`, or any `>> f` (`parallel`), that is not a call; placed where `callee` is.

    `callee` is evaluated and called with the input. It is an error if it is not callable.
    """

    line: int
    column: int
    callee: Expression
    parallel: bool


class CompareOrCall(NamedTuple):
    """A horizontal `> operand` that is not a call stage, placed at the `>`.

    `operand` is evaluated as it stands, even if it is a `Call`. A callable result is called with
    the input, and anything else is compared. Every greater-than comparison is one of these.
    """

    line: int
    column: int
    operand: Expression


class Pipeline(NamedTuple):
    """A left fold: the value of `source` goes through each stage (at least one) in turn."""

    line: int
    column: int
    source: Expression
    stages: tuple[Stage, ...]


# Compound expressions


class Block(NamedTuple):
    """One or more statements, which own the `defer`s among them. The last gives the value.

    A body written on its header's line is a block of one statement.
    """

    line: int
    column: int
    statements: tuple[Statement, ...]


class Lambda(NamedTuple):
    """Parameter names may repeat, here and in `Function`."""

    line: int
    column: int
    parameters: tuple[Name, ...]
    body: Block


class Branch(NamedTuple):
    line: int
    column: int
    condition: Expression
    body: Block


class If(NamedTuple):
    """`branches` holds the `if` and every `elif` or `else if` after it."""

    line: int
    column: int
    branches: tuple[Branch, ...]
    otherwise: Block | None


class While(NamedTuple):
    line: int
    column: int
    condition: Expression
    body: Block


class ForIn(NamedTuple):
    line: int
    column: int
    variable: Name
    items: Expression
    body: Block


class For(NamedTuple):
    """`for start; condition; update`. Each of the three may be left out."""

    line: int
    column: int
    start: Assign | None
    condition: Expression | None
    update: Assign | Expression | None
    body: Block


class Try(NamedTuple):
    """`try`, or `try_ai` when `repair_source` (the dedented text of `body`) is not None.

    Only `try_ai` can lack a `handler`. `variable` is the name after `catch`, if any.
    """

    line: int
    column: int
    body: Block
    variable: Name | None
    handler: Block | None
    repair_source: str | None


class Wildcard(NamedTuple):
    """The pattern `_`."""

    line: int
    column: int


class ValuePattern(NamedTuple):
    """An expression whose value the subject must equal, in type too. It binds nothing."""

    line: int
    column: int
    value: Expression


class ListPattern(NamedTuple):
    """`[a, _, rest..]`. A name `_` binds nothing. With no items and no rest, it is `[]`."""

    line: int
    column: int
    items: tuple[Name, ...]
    rest: Name | None


class MapPattern(NamedTuple):
    """`{key: name}`, as pairs of key and name. A name `_` binds nothing."""

    line: int
    column: int
    entries: tuple[tuple[str, Name], ...]


class Arm(NamedTuple):
    """`| binding: p | q if guard -> body`. A pattern that binds names is always the only one."""

    line: int
    column: int
    binding: Name | None
    patterns: tuple[Pattern, ...]
    guard: Expression | None
    body: Block


class Match(NamedTuple):
    line: int
    column: int
    subject: Expression
    arms: tuple[Arm, ...]


class SelectArm(NamedTuple):
    """`channel` is None in a `default` arm, which may stand anywhere; there is at most one."""

    line: int
    column: int
    channel: Expression | None
    body: Block


class Select(NamedTuple):
    line: int
    column: int
    arms: tuple[SelectArm, ...]


# Statements. An expression is a statement as it stands.


class Assign(NamedTuple):
    """`name: value`. `x += v` arrives as `x: x + (v)`, with the `Operation` placed at the `+=`."""

    line: int
    column: int
    name: str
    value: Expression


class Function(NamedTuple):
    """A declaration, `fn name a b` or `fn name(a, b)`. Type annotations are dropped."""

    line: int
    column: int
    name: str
    parameters: tuple[Name, ...]
    body: Block


class Return(NamedTuple):
    """May stand outside any function, as `Break` and `Continue` may outside any loop."""

    line: int
    column: int
    value: Expression | None


class Break(NamedTuple):
    line: int
    column: int


class Continue(NamedTuple):
    line: int
    column: int


class Defer(NamedTuple):
    line: int
    column: int
    value: Expression


class Enum(NamedTuple):
    line: int
    column: int
    name: str
    members: tuple[Name, ...]


class StructField(NamedTuple):
    line: int
    column: int
    name: str
    default: Expression | None


class Struct(NamedTuple):
    line: int
    column: int
    name: str
    fields: tuple[StructField, ...]


class Import(NamedTuple):
    line: int
    column: int
    path: str
    alias: Name | None


class Test(NamedTuple):
    """`test "name"`. If `hook`, it is `test setup` or `test teardown`, and `name` is that word."""

    line: int
    column: int
    name: str
    hook: bool
    body: Block


class Export(NamedTuple):
    """Runs `declaration` and makes the names that it declares public. A `Test` declares none."""

    line: int
    column: int
    declaration: Assign | Function | Enum | Struct | Test


class Program(NamedTuple):
    """A whole file. `statements` may be empty.

    `source` is the text that positions refer to: no byte-order mark, and lines split at "\\n" only.
    `names` holds every identifier in it, whatever its role (map keys and fields too).
    """

    line: int
    column: int
    statements: tuple[Statement, ...]
    filename: str
    source: str
    names: frozenset[str]


Stage: TypeAlias = CallStage | BareStage | CompareOrCall
Pattern: TypeAlias = Wildcard | ValuePattern | ListPattern | MapPattern
Expression: TypeAlias = (
    Literal
    | Name
    | ListLiteral
    | MapLiteral
    | Unary
    | Field
    | Index
    | Slice
    | Call
    | Binary
    | Logical
    | Pipeline
    | Lambda
    | If
    | While
    | ForIn
    | For
    | Try
    | Match
    | Select
)
Statement: TypeAlias = (
    Expression
    | Assign
    | Function
    | Return
    | Break
    | Continue
    | Defer
    | Enum
    | Struct
    | Import
    | Test
    | Export
)
