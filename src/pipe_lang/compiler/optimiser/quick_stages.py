"""Pipelines in optimised code, where a stage gets the shortcuts of the call that it stands for."""

from types import FunctionType
from typing import Any

from pipe_lang.compiler import calls, operators
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.emitter import Destination
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Operand, derived
from pipe_lang.compiler.optimiser import intrinsics, quick_calls
from pipe_lang.compiler.optimiser.callees import builtin_named, intact
from pipe_lang.records import NamedTuple
from pipe_lang.syntax import tree


class Input(NamedTuple):
    """Stands in a call's tree for an argument that is already held."""

    operand: Operand


def pipeline(low: Lowering, node: tree.Pipeline) -> Operand:
    return _stage(low, calls.input_of_last(low, node, _stage), node.stages[-1])


def pipeline_into(low: Lowering, node: tree.Pipeline, destination: Destination) -> None:
    value, last = calls.input_of_last(low, node, _stage), node.stages[-1]
    if type(last) is tree.CallStage and not last.parallel:
        quick_calls.call_into(low, _as_call(last, low.hold(value)), destination)
    elif calls.tail_caller(low, _callee(last), destination):
        calls.last_stage_into(low, value, last, destination)
    else:
        low.deliver_operand(_stage(low, value, last), destination)


def _stage(low: Lowering, value: Operand, stage: tree.Stage) -> Operand:
    if not isinstance(stage, tree.CompareOrCall) and stage.parallel:
        return calls.apply_stage(low, value, stage)
    if type(stage) is tree.CallStage:
        return quick_calls.call(low, _as_call(stage, low.hold(value)))
    name = builtin_named(low, tree.Call(stage.line, stage.column, _callee(stage), ()))
    if recipe := intrinsics.RECIPES.get((name, 1)):
        value = low.hold(value)
        general = calls.apply_stage(low, value, stage)
        if quick := recipe(low, value):
            quick = derived(quick.code, quick.known, intact(name), quick)
        return Operand(general.code, quick=quick, shape=intrinsics.result_shape(name, [value]))
    if type(stage) is tree.CompareOrCall:
        return _compare_or_call(low, value, stage)
    return calls.apply_stage(low, value, stage)


def _compare_or_call(low: Lowering, value: Operand, stage: tree.CompareOrCall) -> Operand:
    left, right = low.operands([stage.operand], value)
    site = low.site(stage)
    if right.likely is not FunctionType:
        return operators.apply(low, ">", left, right, site)
    left, right = low.hold(left), low.hold(right)
    called = py.call(calls.checked(low, right, "callee", site), [left.code], site)
    general = py.runtime("greater_or_call", left.code, right.code, site=site)
    return Operand(py.choose(py.has_type(right.code, "Function"), called, general))


def _callee(stage: tree.Stage) -> tree.Expression:
    return stage.operand if isinstance(stage, tree.CompareOrCall) else stage.callee


def _as_call(stage: tree.CallStage, value: Operand) -> tree.Call:
    given: Any = Input(value)
    others = [each for each in stage.arguments if not calls.is_placeholder(each)]
    arguments = calls.with_input(given, stage.arguments, others)
    return tree.Call(stage.line, stage.column, stage.callee, tuple(arguments))
