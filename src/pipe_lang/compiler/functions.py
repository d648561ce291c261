"""A Pipe function as a Python function."""

import ast
import sys

from pipe_lang.compiler import names
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.blocks import block
from pipe_lang.compiler.emitter import RETURN, Destination, Frame, Running
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Known, Operand, held_in
from pipe_lang.compiler.optimiser.guards import drop_guards
from pipe_lang.compiler.optimiser.knowledge import holds
from pipe_lang.compiler.optimiser.usage import Usage
from pipe_lang.compiler.survey import Facts
from pipe_lang.compiler.units import Definition, Unit
from pipe_lang.syntax import tree
from pipe_lang.values import Struct

# Python 3.13.0 does not hold a function with `*surplus` to the recursion limit, so a runaway
# would use up all memory. It does check a call of a plain function, so there such a body makes one,
# unless it calls nothing.
_DEPTH_IS_UNCHECKED = sys.version_info[:2] == (3, 13)

# A function of this size cannot be nested too deeply to compile, so that need not be tried early.
_LARGEST_POSTPONED = 700


def lambda_(low: Lowering, node: tree.Lambda) -> Operand:
    return _define(low, node, "lambda")


def declaration(low: Lowering, node: tree.Function, destination: Destination) -> None:
    # The name is bound before the body can run.
    if own := low.variables.of_function():
        variable = own[node.name]
        if variable.owner is not low.frame:
            low.variables.raw(variable)
        low.variables.assume([variable.identifier])
    function = _define(low, node, node.name)
    low.variables.declare(node.name, function)
    if destination:
        low.deliver(function.code, destination)


def _define(low: Lowering, node: Definition, title: str) -> Operand:
    if (
        low.is_profiling
        and low.variables.is_at_top
        and low.survey.functions[id(node)].size <= _LARGEST_POSTPONED
    ):
        return _postponed(low, node, title)
    # Where a definition can run again in the same Python frame, its name does not last anyway.
    # Sharing it keeps the frame's names few: CPython copies them all for each definition.
    name_lasts = type(node) is tree.Function and not (low.frame.in_loop or low.frame.running)
    name = f"{low.unique(names.FUNCTION) if name_lasts else _shared_prefix(low)}_{title}"
    running, body = lower_body(low, node, name)
    definition = for_any_count(low, node, running, body)
    if name_lasts or not running.names_itself:
        low.emit(definition)
        return held_in(name, object) if name_lasts else low.hold(Operand(py.load(name), object))
    # A Python frame of its own lets the function go on knowing itself.
    maker = low.enclose(lambda: low.emit(definition, py.return_(py.load(name))))
    return low.hold(Operand(py.call(maker, []), object))


def _postponed(low: Lowering, node: Definition, title: str) -> Operand:
    """Most functions of a large module never run. Each is compiled when it is first called."""
    low.variables.read_from_module |= low.survey.functions[id(node)].mentioned
    running = Running(f"{low.unique(names.FUNCTION)}_{title}", [], has_closures=False)
    unit = low.register(Unit(low.file, node, low.variables.surroundings(), running))
    made = Operand(py.runtime("postponed", unit), object)
    return low.hold(made) if type(node) is tree.Function else made


def lower_body(low: Lowering, node: Definition, name: str) -> tuple[Running, list[ast.stmt]]:
    facts = low.survey.functions[id(node)]
    written = [parameter.name for parameter in node.parameters]
    held = _own_names(low, facts, written)
    surroundings = low.variables.surroundings() if low.is_profiling else None
    frame, mark, outer_usage = Frame(), low.variables.mark(), low.usage
    variables = low.variables.enter(node, held, frame, facts.shared, facts)
    # Of two parameters with one name, the later wins.
    last = {name: index for index, name in enumerate(written)}
    parameters = [
        variables[name].identifier if last[name] == index else f"{names.LOCAL}0_p{index}"
        for index, name in enumerate(written)
    ]
    running = frame.running = Running(name, parameters, not facts.shared.isdisjoint(held))
    low.variables.assume(parameters)
    low.usage = Usage(node.body) if low.hot else None

    def write() -> None:
        if surroundings:
            _hand_over(low, low.register(Unit(low.file, node, surroundings, running)), running)
        expected = _expect_arguments(low, written, parameters)
        frame.blocks = 1  # The loop below.
        low.open()
        _take_fields(low, facts, expected)
        block(low, node.body, RETURN)
        _start(low, parameters, expected, low.close())

    body = low.written_in(frame, write)
    low.usage = outer_usage
    low.variables.leave()
    low.variables.forget_since(mark)
    return running, [py.forever(body)] if running.restarts else [py.checkpoint(), *body]


def for_any_count(
    low: Lowering, node: Definition, running: Running, body: list[ast.stmt]
) -> ast.stmt:
    surplus = py.load(names.SURPLUS)
    await_surplus = py.evaluate(py.runtime("settle_all", surplus))
    checks_depth = _DEPTH_IS_UNCHECKED and low.survey.functions[id(node)].calls
    start = [
        # For `values.parameter_names`.
        py.evaluate(py.constant(" ".join(parameter.name for parameter in node.parameters))),
        await_surplus if checks_depth else py.if_(surplus, [await_surplus]),
    ]
    return py.define(running.name, running.parameters, [*start, *body], any_count=True)


def _shared_prefix(low: Lowering) -> str:
    if not low.frame.function_prefix:
        low.frame.function_prefix = low.unique(names.FUNCTION)
    return low.frame.function_prefix


def _own_names(low: Lowering, facts: Facts, parameters: list[str]) -> list[str]:
    held = {name for name in facts.assigned if not low.variables.is_sure(name)}
    held.update(parameters, facts.declared)
    if facts.imports_all:
        held |= facts.mentioned  # The import may bind any of them.
    return sorted(held)


def _hand_over(low: Lowering, unit: ast.expr, running: Running) -> None:
    """Once the function is hot, its optimised code replaces this code and takes this call."""
    running.names_itself = True
    optimised = py.runtime("hot_function", unit, py.load(running.name))
    call = py.call(optimised, [py.load(each) for each in running.parameters], py.HANDED_OVER)
    low.emit(py.if_(py.runtime("warm", unit), [py.return_(call)]))


def _expect_arguments(low: Lowering, written: list[str], parameters: list[str]) -> dict[str, Known]:
    knowledge = low.frame.knowledge
    for name, parameter in zip(written, parameters, strict=True):
        shape = low.variables.shapes.get(parameter)
        is_tracked = (
            low.usage and low.usage.gains(name) and low.variables.tracked(name) == parameter
        )
        if is_tracked and shape and shape.steady and shape.kind in names.TYPE_NAMES:
            knowledge.facts[parameter] = Known(shape.kind)
    return dict(knowledge.facts)


def _take_fields(low: Lowering, facts: Facts, expected: dict[str, Known]) -> None:
    """Reach a struct's fields once, where it is used more often and stays the same."""
    for parameter, known in expected.items():
        name = names.written_name(parameter)
        stays = name not in facts.assigned and name not in facts.declared
        if known.kind is Struct and stays and low.usage and low.usage.gains(name, 2):
            fields = py.runtime("fields_of", py.load(parameter))
            temporary = low.frame.struct_fields[parameter] = low.temporary()
            is_struct = py.has_type(py.load(parameter), "Struct")
            test = py.either([low.frame.knowledge.test().code, is_struct])
            low.emit(py.assign(temporary, py.choose(test, fields, py.constant(None))))


def _start(
    low: Lowering, parameters: list[str], expected: dict[str, Known], body: list[ast.stmt]
) -> None:
    """An argument is awaited by the function that takes it, which keeps every call site small."""
    await_all = [_await_argument(each) for each in parameters]
    if not expected:
        low.emit(*await_all, *body)
        return
    knowledge = low.frame.knowledge
    tests = [test for each, known in expected.items() for test in holds(each, known)]
    as_expected = [_await_argument(each) for each in parameters if each not in expected]
    quicker = drop_guards(body)
    as_expected += (
        [*quicker, py.return_(py.constant(None))] if quicker else [knowledge.set_flag(True)]
    )
    low.emit(py.if_(py.every(tests), as_expected, [knowledge.set_flag(False), *await_all]), *body)
    low.frame.sets_flag_first = True


def _await_argument(parameter: str) -> ast.stmt:
    value = py.load(parameter)
    return py.if_(
        py.has_type(value, "Future"), [py.assign(parameter, py.runtime("settled", value))]
    )
