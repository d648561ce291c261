"""Branches, jumps, `try` and tests."""

import ast

from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.blocks import Alternatives, block
from pipe_lang.compiler.emitter import DROP, RETURN, Destination, Jump, Rung
from pipe_lang.compiler.expressions import condition
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Operand
from pipe_lang.compiler.optimiser.narrowing import narrow
from pipe_lang.syntax import tree


def if_(low: Lowering, node: tree.If, destination: Destination) -> None:
    undecided = low.temporary()
    alternatives = Alternatives(low)
    rungs = []
    for branch in node.branches:
        low.open()
        test = condition(low, branch.condition)
        setup, facts = low.close(), dict(low.frame.knowledge.facts)
        narrow(low, branch.condition, True)
        rungs.append(Rung(setup, test, alternatives.branch(branch.body, destination)))
        low.frame.knowledge.facts = facts
        narrow(low, branch.condition, False)
    low.ladder(rungs, alternatives.branch(node.otherwise, destination), undecided)
    alternatives.join()


def select(low: Lowering, node: tree.Select, destination: Destination) -> None:
    default = next((arm.body for arm in node.arms if arm.channel is None), None)
    channels = low.values([arm.channel for arm in node.arms if arm.channel])
    ready, undecided = low.temporary(), low.temporary()
    arguments = py.list_of([each.code for each in channels]), py.constant(default is None)
    low.emit(py.assign(ready, py.runtime("first_ready", *arguments, site=low.site(node))))
    alternatives = Alternatives(low)
    rungs = [
        Rung([], py.equals(py.load(ready), index), alternatives.branch(arm.body, destination))
        for index, arm in enumerate(arm for arm in node.arms if arm.channel)
    ]
    low.ladder(rungs, alternatives.branch(default, destination), undecided)
    alternatives.join()


def return_(low: Lowering, node: tree.Return, destination: Destination) -> None:
    if node.value:
        low.into(node.value, RETURN)
    else:
        low.deliver_nil(RETURN)


def loop_jump(low: Lowering, node: tree.Break | tree.Continue, destination: Destination) -> None:
    jump = Jump.BREAK if type(node) is tree.Break else Jump.CONTINUE
    if low.frame.in_loop:
        low.jump(jump, py.constant(None))
    else:
        word = py.constant(jump.name.lower())
        low.emit(py.evaluate(py.runtime("stray_jump", word, site=low.site(node))))


def try_(low: Lowering, node: tree.Try, destination: Destination) -> None:
    """The handler runs after Python's `except` has ended, so no exception outlives it."""
    error = low.temporary()
    alternatives = Alternatives(low)
    low.open_guarded()
    low.emit(*alternatives.branch(node.body, destination))
    body = low.close_guarded()
    alternatives.interrupted()
    take = py.runtime("caught" if node.repair_source is None else "failure")
    is_unread = not node.variable or low.variables.is_never_read(node.variable.name)
    if low.hot and is_unread and node.repair_source is None:
        take = py.constant("")  # Working out the text takes longer than all the rest.
    low.emit(py.assign(error, py.constant(None)), py.try_(body, py.assign(error, take)))

    low.open()
    low.frame.guards += 1
    if node.repair_source is None:
        _handler(low, node, py.load(error), alternatives, destination)
    else:
        _repair(low, node, py.load(error), alternatives, destination)
    low.frame.guards -= 1
    low.emit(py.if_(py.is_present(error), low.close()))
    alternatives.join()


def _handler(
    low: Lowering,
    node: tree.Try,
    text: ast.expr,
    alternatives: Alternatives,
    destination: Destination,
) -> None:
    if node.variable:
        low.variables.declare(node.variable.name, Operand(text))
    low.emit(*alternatives.branch(node.handler, destination))


def _repair(
    low: Lowering,
    node: tree.Try,
    error: ast.expr,
    alternatives: Alternatives,
    destination: Destination,
) -> None:
    visible = [py.tuple_of([py.constant(name), code]) for name, code in low.variables.visible()]
    arguments = error, py.constant(node.repair_source), py.list_of(visible)
    repaired = low.temporary()
    low.emit(py.assign(repaired, py.runtime("repair", *arguments, site=low.site(node))))
    alternatives.may_bind_only(())
    low.open()
    low.deliver(py.item(py.load(repaired), py.constant(0)), destination)
    success = low.close()
    low.open()
    if node.handler:
        _handler(low, node, py.runtime("failure_text", error), alternatives, destination)
    else:
        low.emit(py.evaluate(py.runtime("rethrow", error)))
    low.emit(py.if_(py.is_present(repaired), success, low.close()))


def test(low: Lowering, node: tree.Test, destination: Destination) -> None:
    if node.hook:
        low.frame.guards += 1
        block(low, node.body, destination)
        low.frame.guards -= 1
        return
    error, mark = low.temporary(), low.variables.mark()
    low.emit(py.assign(error, py.constant(None)))
    low.open_guarded()
    low.frame.blocks += 1  # Python counts `except` and `finally` separately.
    block(low, node.body, DROP)
    low.frame.blocks -= 1
    low.variables.forget_since(mark)
    report = py.evaluate(py.runtime("report_test", py.constant(node.name), py.load(error)))
    low.emit(py.try_(low.close_guarded(), py.assign(error, py.runtime("caught")), report))
    low.deliver_nil(destination)
