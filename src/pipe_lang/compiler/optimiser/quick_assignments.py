"""Assignments in optimised code, and what they tell about the variable."""

import ast

from pipe_lang.compiler import bindings
from pipe_lang.compiler.appending import append
from pipe_lang.compiler.emitter import Destination
from pipe_lang.compiler.lowering import Lowering, shape_after
from pipe_lang.compiler.operands import PAUSE, Known, Operand
from pipe_lang.compiler.optimiser import integers
from pipe_lang.compiler.optimiser.struct_updates import rebuild
from pipe_lang.syntax import tree


def assign(low: Lowering, node: tree.Assign, destination: Destination) -> None:
    if append(low, node, destination) or rebuild(low, node, destination):
        return
    if destination:
        bindings.assign(low, node, destination)
    else:
        _assign_quickly(low, node)


def _assign_quickly(low: Lowering, node: tree.Assign) -> None:
    variables, name = low.variables, node.name
    seen = variables.shapes.get(variables.home_of(name))
    outer, low.likely_number = low.likely_number, float if seen and seen.kind is float else int
    value = low.speculate(node.value)
    low.likely_number = outer
    if value.is_literal:
        value = value._replace(quick=low.as_any(value))
    if value.quick is None:
        variables.assign(name, value)
        is_exact = value.kind in (bool, list, dict)
        low.learn(name, Known(value.kind) if value.kind and is_exact else None, shape_after(value))
        return

    def stores(operand: Operand) -> list[ast.stmt]:
        low.open()
        variables.assign(name, operand)
        return low.close()

    quick = integers.fitted(low, value.quick)
    if_quick, general = stores(Operand(quick.code)), stores(value)
    # A wrong guess here would slow down all that follows, so it is made only where it agrees.
    knowledge = low.frame.knowledge
    is_likely = seen is None or (seen.steady and seen.kind is quick.kind)
    is_certain = not quick.may_miss and {test.key for test in quick.tests} <= {
        knowledge.flag,
        PAUSE,
    }
    is_worth_it = is_likely and low.usage and low.usage.gains(name)
    known = quick.known if variables.tracked(name) and (is_certain or is_worth_it) else None
    if known and not is_certain:
        general.append(knowledge.set_flag(False))
    if quick.code is value.code and (is_certain or not known):
        low.emit(*general)
    else:
        low.either(quick, if_quick, general)
    low.learn(name, known, shape_after(value))
