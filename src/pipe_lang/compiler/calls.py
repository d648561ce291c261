"""Calls, pipelines and tail calls. A call of a Pipe function is a plain Python call."""

import ast
from collections.abc import Callable, Sequence
from typing import TypeVar

from pipe_lang.compiler import names, operators
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.emitter import DROP, RETURN, Destination, Jump, Running
from pipe_lang.compiler.lowering import Lowering, shape_after
from pipe_lang.compiler.operands import Operand, Quick, held_in
from pipe_lang.records import NamedTuple
from pipe_lang.syntax import tree

T = TypeVar("T")


class Prepared(NamedTuple):
    callee: ast.expr
    arguments: list[Operand]
    site: int
    # The value that is called, if that is held. The callee then stays as it is too.
    value: ast.expr | None = None
    quick: Quick | None = None

    def call(self) -> Operand:
        general = py.call(self.callee, [each.code for each in self.arguments], self.site)
        return Operand(general, quick=self.quick)


def call(low: Lowering, node: tree.Call) -> Operand:
    return prepare(low, node, node.arguments).call()


def call_into(low: Lowering, node: tree.Call, destination: Destination) -> None:
    finish(low, node.callee, prepare(low, node, node.arguments, destination), destination)


def pipeline(low: Lowering, node: tree.Pipeline) -> Operand:
    return apply_stage(low, input_of_last(low, node, apply_stage), node.stages[-1])


def pipeline_into(low: Lowering, node: tree.Pipeline, destination: Destination) -> None:
    last_stage_into(low, input_of_last(low, node, apply_stage), node.stages[-1], destination)


def last_stage_into(
    low: Lowering, value: Operand, last: tree.Stage, destination: Destination
) -> None:
    if isinstance(last, tree.CompareOrCall):
        left, right = low.operands([last.operand], value)
        if not right.kind and (running := tail_caller(low, last.operand, destination)):
            left, right = low.hold(left), low.hold(right)
            _restart_if_running(low, running, right.code, [left])
        low.deliver_operand(operators.apply(low, ">", left, right, low.site(last)), destination)
    elif last.parallel:
        low.deliver(apply_stage(low, value, last).code, destination)
    else:
        finish(low, last.callee, _prepare_stage(low, value, last, destination), destination)


def input_of_last(
    low: Lowering, node: tree.Pipeline, apply: Callable[[Lowering, Operand, tree.Stage], Operand]
) -> Operand:
    value = low.speculate(node.source)
    if len(node.stages) > 1:
        flowing = low.temporary()
        in_use = low.frame.temporaries
        for stage in node.stages[:-1]:
            value = apply(low, value, stage)
            low.deliver_operand(value, flowing)
            shape = shape_after(value) if low.hot else None
            value, low.frame.temporaries = held_in(flowing, None, shape), in_use
    return value


def apply_stage(low: Lowering, value: Operand, stage: tree.Stage) -> Operand:
    if isinstance(stage, tree.CompareOrCall):
        left, right = low.operands([stage.operand], value)
        return operators.apply(low, ">", left, right, low.site(stage))
    if not stage.parallel:
        return _prepare_stage(low, value, stage).call()
    value = low.hold(value)
    written = stage.arguments if isinstance(stage, tree.CallStage) else ()
    others = [each for each in written if not is_placeholder(each)]
    callee, *given = low.values(others, _callee_value(low, stage.callee))
    arguments = py.tuple_of([each.code for each in with_input(value, written, given)])
    is_bare = py.constant(isinstance(stage, tree.BareStage))
    return Operand(py.runtime("start_stage", callee.code, arguments, is_bare, site=low.site(stage)))


def _prepare_stage(
    low: Lowering,
    value: Operand,
    stage: tree.CallStage | tree.BareStage,
    destination: Destination = DROP,
) -> Prepared:
    value = low.hold(value)
    if isinstance(stage, tree.BareStage):
        site = low.site(stage)
        callee = checked(low, _callee_value(low, stage.callee), "stage_callee", site)
        return Prepared(callee, [value], site)
    prepared = prepare(
        low, stage, [a for a in stage.arguments if not is_placeholder(a)], destination
    )
    return prepared._replace(arguments=with_input(value, stage.arguments, prepared.arguments))


def is_placeholder(node: tree.Expression) -> bool:
    return type(node) is tree.Name and node.name == "_"


def with_input(value: T, written: Sequence[tree.Expression], given: Sequence[T]) -> list[T]:
    if len(written) == len(given):
        return [value, *given]
    others = iter(given)
    return [value if is_placeholder(each) else next(others) for each in written]


def prepare(
    low: Lowering,
    node: tree.Call | tree.CallStage,
    written: Sequence[tree.Expression],
    destination: Destination = DROP,
) -> Prepared:
    site, value = low.site(node), None
    if type(node.callee) is tree.Name and low.variables.is_in_module(node.callee.name):
        if tail_caller(low, node.callee, destination):
            value, callee = hold_module_callee(low, node.callee)
        else:
            callee = low.variables.module_callee(node.callee.name, node.callee)
    else:
        callee = checked(low, _callee_value(low, node.callee), "callee", site)
    low.open()
    arguments = low.values(written)
    if setup := low.close():
        if value is None:
            low.reuse_no_temporaries()
            callee = low.hold_callee(callee)
        low.emit(*setup)
    return Prepared(callee, arguments, site, value)


def hold_module_callee(low: Lowering, written: tree.Name) -> tuple[ast.expr, ast.expr]:
    """Its value, and what to call. That may be an exact twin, so only the value tells who it is."""
    callee = low.variables.module_callee(written.name, written)
    value = low.hold(Operand(py.load(names.VARIABLE + written.name, callee.lineno)))
    return value.code, low.hold_callee(callee)


def _callee_value(low: Lowering, node: tree.Expression) -> Operand:
    if type(node) is tree.Name:
        return low.variables.read(node.name, node, as_callee=True)
    return low.value(node)


def checked(low: Lowering, callee: Operand, maker: str, site: int) -> ast.expr:
    if not low.hot or callee.is_literal:
        return py.runtime(maker, callee.code, site=site)
    first, again = low.twice(callee)
    return py.choose(py.has_type(first, "Function"), again, py.runtime(maker, again, site=site))


def finish(
    low: Lowering, written: tree.Expression, prepared: Prepared, destination: Destination
) -> None:
    if running := tail_caller(low, written, destination):
        callee = prepared.callee if prepared.value else low.hold_callee(prepared.callee)
        arguments = [low.hold(each) for each in prepared.arguments]
        _restart_if_running(low, running, prepared.value or callee, arguments)
        prepared = prepared._replace(callee=callee, arguments=arguments)
    low.deliver_operand(prepared.call(), destination)


def tail_caller(low: Lowering, callee: tree.Expression, destination: Destination) -> Running | None:
    """The running function, if this is a tail call and could be a call of it."""
    if destination != RETURN or low.frame.guards:
        return None
    if type(callee) is tree.Name and callee.name in low.builtins:
        top = low.survey.top
        rebound = callee.name in top.declared or callee.name in top.assigned
        if not rebound and low.variables.is_in_module(callee.name):
            return None
    return low.frame.running


def _restart_if_running(
    low: Lowering, running: Running, callee: ast.expr, arguments: list[Operand]
) -> None:
    """All of `callee` and `arguments` must be held."""
    running.names_itself = True
    given = [each.code for each in arguments]
    low.open()
    if running.has_closures or low.frame.caller or low.frame.loops:
        low.jump(Jump.AGAIN, py.tuple_of(given))
    else:
        running.restarts = True
        if surplus := given[len(running.parameters) :]:
            low.emit(py.evaluate(py.runtime("settle_all", py.tuple_of(surplus))))
        given += [py.constant(None)] * (len(running.parameters) - len(given))
        low.emit(*map(py.assign, running.parameters, given), py.continue_())
    low.emit(py.if_(py.compare(callee, py.IS, py.load(running.name)), low.close()))
