"""One hot loop or function, from tree to optimised code objects."""

import ast
from collections.abc import Collection, Mapping, Sequence
from types import CodeType, MappingProxyType

from pipe_lang.compiler import functions, loops, names
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.emitter import Frame, Jump
from pipe_lang.compiler.lowering import Lowering, Rules
from pipe_lang.compiler.optimiser import quick_assignments, quick_calls, quick_stages
from pipe_lang.compiler.optimiser.knowledge import Knowledge
from pipe_lang.compiler.optimiser.shapes import Shape
from pipe_lang.compiler.optimiser.usage import Usage
from pipe_lang.compiler.program import RULES, compile_around, nested_in
from pipe_lang.compiler.sites import Site
from pipe_lang.compiler.units import Link, Unit
from pipe_lang.records import NamedTuple
from pipe_lang.syntax import tree

HOT_RULES = Rules(
    MappingProxyType(
        {
            **RULES.values,
            tree.Call: quick_calls.call,
            tree.Pipeline: quick_stages.pipeline,
            quick_stages.Input: lambda _, node: node.operand,
        }
    ),
    MappingProxyType(
        {
            **RULES.statements,
            tree.Call: quick_calls.call_into,
            tree.Pipeline: quick_stages.pipeline_into,
            tree.Assign: quick_assignments.assign,
        }
    ),
)


class Optimised(NamedTuple):
    # For a function, this takes the place of the plain code. A loop's gives what a region does.
    code: CodeType
    # A function's code for callers that pass exactly its parameters, which CPython calls faster.
    exact: CodeType | None
    # Makes a function of `exact`, with free variables of its own.
    exact_maker: CodeType | None
    sites: Sequence[Site | None]
    # The identifiers whose links it uses.
    linked: Collection[str]


def optimise(
    unit: Unit,
    label: str,
    free: Collection[str],
    shapes: Mapping[str, Shape],
    rebound: Collection[str],
    links: Mapping[str, Link],
) -> Optimised:
    """`free` are the plain function's free variables, and `shapes` has every bound module variable.

    `rebound` are the builtins' names that the module has bound, for which no shortcut would apply.
    """
    low = Lowering(HOT_RULES, unit.file, hot=True)
    low.rebound, low.links, low.serial = rebound, links, unit.surroundings.serial
    low.variables.resume(unit.surroundings, dict(shapes), unit.shared)
    node, running = unit.node, unit.running
    if isinstance(node, tree.For | tree.ForIn):
        definitions = [_loop(low, unit, node)]
        free = unit.shared
        if running:
            definitions.insert(0, py.define(running.name, [], []))
    else:
        assert running
        running, body = functions.lower_body(low, node, running.name)
        kept = py.keep_free(sorted(free))
        exact = py.define(running.name, running.parameters, body)
        definitions = [functions.for_any_count(low, node, running, [*body, kept]), exact]
        definitions.append(py.return_(py.load(running.name)))
        free = [each for each in free if each != running.name]
    around = compile_around(definitions, list(free), label)
    codes = nested_in(around)
    if isinstance(node, tree.For | tree.ForIn):
        return Optimised(codes[-1], None, None, low.sites, low.used_links)
    return Optimised(codes[0], codes[1], around, low.sites, low.used_links)


def _loop(low: Lowering, unit: Unit, node: tree.For | tree.ForIn) -> ast.stmt:
    caller = Frame(unit.running)
    caller.guards = unit.guards
    frame = Frame(unit.running, caller)
    if low.variables.of_function() is None:
        frame.knowledge = Knowledge(names.MODULE_TRUSTED)
        frame.global_names.add(names.MODULE_TRUSTED)
    parameters = []
    low.usage = Usage(node)

    def write() -> None:
        frame.sets_flag_first = True
        low.emit(frame.knowledge.set_flag(False))  # The top of the loop tests everything.
        if isinstance(node, tree.For):
            loops.repeat(low, node)
        else:
            parameters.extend([low.temporary(), low.temporary()])
            loops.visit(low, node, parameters[0], parameters[1], None)
        low.jump(Jump.NONE, py.constant(None))

    body = low.written_in(frame, write)
    return py.define(names.REGION, parameters, body)
