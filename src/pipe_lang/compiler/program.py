"""A whole file, from tree to plain code objects.

The top level becomes a run of small Python functions, compiled one at a time, because CPython's
compiler takes time that grows with the square of the definitions in one piece.
"""

import ast
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from importlib import import_module
from types import CodeType, MappingProxyType
from typing import Any

from pipe_lang.collector import COLLECTOR_PAUSED
from pipe_lang.compiler import calls, expressions, names
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.emitter import DROP, RETURN, Destination, Frame
from pipe_lang.compiler.lowering import Lowering, Rules
from pipe_lang.compiler.sites import Site
from pipe_lang.compiler.survey import Survey
from pipe_lang.compiler.units import File, Unit
from pipe_lang.compiler.verify import verify
from pipe_lang.errors import ParseError, Position, SyntaxProblem
from pipe_lang.records import NamedTuple
from pipe_lang.syntax import tree
from pipe_lang.syntax.limits import TOO_DEEP_HINT

_STATEMENTS_IN_A_PIECE = 8


def _later(module: str, name: str) -> Callable[..., Any]:
    """A rule whose module is loaded by the first program that needs it."""
    return lambda *given: getattr(_loaded(module), name)(*given)


@cache
def _loaded(module: str) -> object:
    return import_module(f"pipe_lang.compiler.{module}")


RULES = Rules(
    values=MappingProxyType(
        {
            tree.Literal: expressions.constant,
            tree.Name: expressions.name,
            tree.ListLiteral: expressions.list_literal,
            tree.MapLiteral: expressions.map_literal,
            tree.Unary: expressions.unary,
            tree.Field: _later("lookups", "field"),
            tree.Index: _later("lookups", "index"),
            tree.Slice: _later("lookups", "part"),
            tree.Binary: expressions.binary,
            tree.Logical: expressions.logical,
            tree.Call: calls.call,
            tree.Pipeline: calls.pipeline,
            tree.Lambda: _later("functions", "lambda_"),
        }
    ),
    statements=MappingProxyType(
        {
            tree.Call: calls.call_into,
            tree.Pipeline: calls.pipeline_into,
            tree.Function: _later("functions", "declaration"),
            tree.If: _later("control", "if_"),
            tree.While: _later("loops", "while_"),
            tree.For: _later("loops", "for_"),
            tree.ForIn: _later("loops", "for_in"),
            tree.Try: _later("control", "try_"),
            tree.Select: _later("control", "select"),
            tree.Test: _later("control", "test"),
            tree.Return: _later("control", "return_"),
            tree.Break: _later("control", "loop_jump"),
            tree.Continue: _later("control", "loop_jump"),
            tree.Match: _later("matching", "match"),
            tree.Assign: _later("bindings", "assign"),
            tree.Enum: _later("bindings", "enum"),
            tree.Struct: _later("bindings", "struct"),
            tree.Import: _later("bindings", "import_"),
            tree.Export: _later("bindings", "export"),
        }
    ),
)


class Compiled(NamedTuple):
    # The code of functions to call in turn, each with the list that collects the file's `defer`s.
    # The last one gives the value of the last statement.
    pieces: list[CodeType]
    # What the line numbers of that code stand for.
    sites: Sequence[Site | None]
    # The module variables that it reads, and those among them that need a `names.CALLEE` twin.
    reads: Collection[str]
    called: Collection[str]
    # For each name that it calls, the numbers of arguments.
    argument_counts: Mapping[str, set[int]]
    units: Sequence[Unit]
    exported: Collection[str]
    defines_functions: bool


def compile_program(
    program: tree.Program,
    label: str,
    builtins: Mapping[str, bool],
    already_called: Collection[str] = (),
    *,
    may_optimise: bool = True,
) -> Compiled:
    """`label` becomes the code's file name. `builtins` tells for each whether reading it calls it.

    `already_called` is `called` of the code that has run in the same module before.
    """
    statements, start, pieces = program.statements, 0, []
    try:
        # The trees are many small objects in no cycle. Searching them would take most of the time.
        with COLLECTOR_PAUSED:
            survey = Survey(program)
            called = {*survey.called, *already_called}
            low = Lowering(RULES, File(survey, builtins, called, {}), is_profiling=may_optimise)
            for start in range(0, len(statements), _STATEMENTS_IN_A_PIECE):
                batch = statements[start : start + _STATEMENTS_IN_A_PIECE]
                pieces.append(_compile(_piece(low, batch, statements[-1]), label))
    except RecursionError:
        # Python 3.12 takes trees some 1,500 deep, whatever the recursion limit.
        line = statements[start].line
        place = Position(program.filename, line, 1, program.source.split("\n", line)[line - 1])
        message = "here or below, blocks are nested too deeply for this version of Python"
        raise ParseError([SyntaxProblem(message, place, TOO_DEEP_HINT)]) from None
    reads = low.variables.read_from_module
    return Compiled(
        pieces,
        low.sites,
        reads,
        called,
        survey.called,
        low.units,
        survey.exported,
        bool(survey.functions),
    )


def compile_around(body: list[ast.stmt], free: list[str], label: str) -> CodeType:
    """The code of a function that takes the variables `free`, for those that `body` defines."""
    return _compile(ast.Module([py.define(names.REGION, free, body)], []), label)


def nested_in(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if type(constant) is CodeType]


def _compile(module: ast.Module, label: str) -> CodeType:
    verify(module)
    code = compile(module, label, "exec", dont_inherit=True, optimize=0)
    return nested_in(code)[0]


def _piece(low: Lowering, statements: Sequence[tree.Statement], last: tree.Statement) -> ast.Module:
    def write() -> None:
        for statement in statements:
            _top_level(low, statement, RETURN if statement is last else DROP)

    body = low.written_in(Frame(), write)
    return ast.Module([py.define(names.REGION, [names.FILE_DEFERS], body)], [])


def _top_level(low: Lowering, statement: tree.Statement, destination: Destination) -> None:
    if type(statement) is tree.Defer:
        _later("blocks", "defer")(low, statement, py.load(names.FILE_DEFERS))
    elif id(statement) in low.survey.returning_statements:
        # Here `return` abandons only this statement.
        low.deliver(py.call(low.enclose(lambda: low.into(statement, RETURN)), []), destination)
    else:
        low.into(statement, destination)
