"""`while` and both kinds of `for`.

A plain loop asks before each round whether it has become hot. If so, its optimised version runs the
remaining rounds, as a region that shares the plain code's variables.
"""

import ast
from collections.abc import Callable
from functools import partial

from pipe_lang.compiler import names
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.blocks import block
from pipe_lang.compiler.emitter import DROP, Destination, Jump, OpenLoop
from pipe_lang.compiler.expressions import condition
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Known, Operand, held_in
from pipe_lang.compiler.optimiser.callees import builtin_named, prepare_builtin
from pipe_lang.compiler.optimiser.guards import drop_guards
from pipe_lang.compiler.optimiser.knowledge import Facts, common
from pipe_lang.compiler.optimiser.narrowing import narrow
from pipe_lang.compiler.optimiser.shapes import Shape
from pipe_lang.compiler.optimiser.usage import Usage
from pipe_lang.compiler.units import Unit
from pipe_lang.syntax import tree

_SHORT = 32


class _Loop:
    """Opens a loop. What is emitted until `close` is its body, which may never run."""

    def __init__(self, low: Lowering, node: tree.For | tree.ForIn) -> None:
        self._low, self._node = low, node
        if low.hot:
            _enter(low, node)
        self.state = OpenLoop(dict(low.frame.knowledge.facts))
        self._recovery = low.frame.knowledge.recover() if low.hot else None
        self._mark = low.variables.mark()
        self._surroundings = low.variables.surroundings() if low.is_profiling else None
        self._jumps_before = len(low.jumps)
        low.frame.loops.append(self.state)
        low.frame.blocks += 1
        low.open()

    def emit(self, loop: Callable[[list[ast.stmt]], ast.stmt], body: list[ast.stmt]) -> None:
        """`loop` puts a body into the Python loop. Call it after `close`."""
        if not self._recovery:
            self._low.emit(loop(body))
            return
        recovering = loop([self._recovery, *body])
        knowledge = self._low.frame.knowledge
        if not knowledge.covers_module and (quicker := drop_guards(body)):
            either = py.if_(knowledge.test().code, [loop(quicker)], [recovering])
            self._low.emit(self._recovery, either)
        else:
            self._low.emit(recovering)

    def end_round(self) -> None:
        knowledge = self._low.frame.knowledge
        self._low.emit(*knowledge.require(self.state.invariant))
        knowledge.facts = dict(self.state.invariant)

    def close(self) -> list[ast.stmt]:
        low = self._low
        low.frame.loops.pop()
        low.frame.blocks -= 1
        low.variables.forget_since(self._mark)
        low.frame.knowledge.facts = common([self.state.invariant, *self.state.exits])
        return low.close()

    def handover(self, *arguments: ast.expr) -> list[ast.stmt]:
        """For the top of a plain loop. Call it after `close`."""
        low = self._low
        if self._surroundings is None:
            return []
        running = low.frame.running
        shared = low.variables.used_since(self._mark)
        unit = low.register(
            Unit(low.file, self._node, self._surroundings, running, low.frame.guards, tuple(shared))
        )
        jumps = set(low.jumps[self._jumps_before :]) & {Jump.RETURN, Jump.AGAIN}
        shared += [running.name] if running and Jump.AGAIN in jumps else []
        low.reuse_no_temporaries()
        low.open()
        # This function never runs. It only gives the runtime the variables' cells.
        low.emit(py.define(names.REGION, [], [py.mention(shared)]))
        optimised = py.runtime("hot_loop", unit, py.load(names.REGION))
        low.carry_on(py.call(optimised, list(arguments)), jumps, DROP)
        return [py.if_(py.runtime("warm", unit), [*low.close(), py.break_()])]


def _enter(low: Lowering, node: tree.For | tree.ForIn) -> None:
    """Choose what is to hold at the top of each round. It is enforced, so any choice is safe."""
    knowledge, variables = low.frame.knowledge, low.variables
    usage = Usage(node._replace(start=None) if type(node) is tree.For else node)
    counters = {
        each.first.name
        for each in _conditions(node)
        if type(each) is tree.Binary and type(each.first) is tree.Name
    }
    wanted: Facts = {}
    changing = []
    for name in sorted(usage.assigned | usage.operated.keys()):
        if not (identifier := variables.tracked(name)):
            continue
        given, shape = knowledge.facts.get(identifier), variables.shapes.get(identifier)
        if name in usage.assigned:
            changing.append(identifier)
        elif given:
            continue
        kind = shape.kind if shape else given.kind if given else None
        is_worth_it = usage.gains(name) and name not in usage.assigned_first
        is_steady = shape is None or shape.steady
        if kind and kind in names.TYPE_NAMES and is_worth_it and is_steady:
            wanted[identifier] = Known(kind)
            if name in counters and given and given.kind is kind is int:
                if usage.steps.get(name) == {"+"} and given.least >= 0:
                    wanted[identifier] = Known(int, 0)
                elif usage.steps.get(name) == {"-"}:
                    wanted[identifier] = Known(int, most=given.most)
    low.emit(*knowledge.require(wanted))
    for identifier in changing:
        variables.changed(identifier)
    knowledge.facts.update(wanted)


def _conditions(node: tree.For | tree.ForIn) -> tuple[tree.Expression, ...]:
    """Those that must all hold for another round."""
    if type(node) is not tree.For or node.condition is None:
        return ()
    whole = node.condition
    return whole.operands if type(whole) is tree.Logical and whole.operator == "&&" else (whole,)


def while_(low: Lowering, node: tree.While, destination: Destination) -> None:
    for_(low, tree.For(node.line, node.column, None, node.condition, None, node.body), destination)


def for_(low: Lowering, node: tree.For, destination: Destination) -> None:
    if node.start:
        low.into(node.start, DROP)
    repeat(low, node)
    low.deliver_nil(destination)


def repeat(low: Lowering, node: tree.For) -> None:
    """All of the loop but its start."""
    started = low.temporary()
    loop = _Loop(low, node)
    mark = low.variables.mark()
    in_use = low.frame.temporaries
    for each in _conditions(node):
        low.emit(py.if_(py.negation(condition(low, each)), [py.break_()]))
        loop.state.exits.append(dict(low.frame.knowledge.facts))
        narrow(low, each, True)
        low.frame.temporaries = in_use
    block(low, node.body, DROP)
    # `continue` goes to the top, so the update then stands there and the first round skips it.
    updates_at_top = node.update and (
        Jump.CONTINUE in loop.state.jumps or Usage(node.update).continues
    )
    if updates_at_top:
        loop.end_round()
    facts = low.frame.knowledge.facts
    low.variables.forget_since(mark)
    low.frame.knowledge.facts = facts
    low.open()
    if node.update:
        low.into(node.update, DROP)
    loop.end_round()
    update, body = low.close(), loop.close()
    body[:0] = loop.handover()
    if updates_at_top:
        low.emit(py.assign(started, py.constant(False)))
        body.insert(0, py.if_(py.load(started), update, [py.assign(started, py.constant(True))]))
    else:
        body += update
    loop.emit(partial(py.forever, site=low.site(node)), body)


def for_in(low: Lowering, node: tree.ForIn, destination: Destination) -> None:
    rounds, counted, item, short = low.temporary(), low.temporary(), None, None
    site = low.site(node.items)
    if _is_range(low, node.items):
        _count(low, node.items, rounds, counted, site)
    else:
        items = low.speculate(node.items)
        item = items.shape and items.shape.item
        quick = items.quick
        # Only a list that nothing else holds is sure to stay as it is.
        if not low.hot or (quick and builtin_named(low, node.items) in ("split", "keys")):
            general = py.runtime("rounds", items.code, site=site)
            low.deliver_operand(Operand(general, quick=quick), rounds)
        else:
            short = _ShortRounds(low, items, rounds, site)
    visit(low, node, rounds, counted, item, short)
    low.deliver_nil(destination)


class _ShortRounds:
    """`rounds` inline, for a short list: making its iterator would take longer than the loop."""

    def __init__(self, low: Lowering, items: Operand, rounds: str, site: int) -> None:
        self._items, self._position = low.temporary(), low.temporary()
        low.deliver_operand(items, self._items)
        held = py.load(self._items)
        is_short = py.compare(py.runtime("len", held), ast.LtE(), py.constant(_SHORT))
        copy = py.runtime("listed", held)
        general = py.runtime("rounds", held, site=site)
        low.emit(
            py.if_(
                py.every([py.has_type(held, "list"), is_short]),
                [py.assign(rounds, copy), py.assign(self._position, py.constant(0))],
                [py.assign(rounds, general), py.assign(self._position, py.constant(None))],
            )
        )

    def refresh(self, element: str) -> ast.stmt:
        """`element` is from the copy, and stays if the list has become too short."""
        position = py.load(self._position)
        steps = [
            py.unless_missing([py.assign(element, py.item(py.load(self._items), position))]),
            py.assign(self._position, py.binary(position, ast.Add(), py.constant(1))),
        ]
        return py.if_(py.is_present(self._position), steps)


def _is_range(low: Lowering, node: tree.Expression) -> bool:
    if not (low.hot or low.is_profiling) or type(node) is not tree.Call:
        return False
    is_named = type(node.callee) is tree.Name and node.callee.name == "range"
    is_builtin = is_named and "range" in low.builtins and low.variables.is_in_module("range")
    return is_builtin and 1 <= len(node.arguments) <= 3


def _count(low: Lowering, node: tree.Expression, rounds: str, counted: str, site: int) -> None:
    """`range` without its list. `counted` becomes nil if that worked."""
    assert type(node) is tree.Call
    call = prepare_builtin(low, "range", node, node.arguments, hold=True)
    given = [each.code for each in call.arguments]
    if len(given) == 1:
        given.insert(0, py.constant(0))
    numbers = py.runtime("counting", *[*given, py.constant(1)][:3])
    listed = [
        py.assign(rounds, py.runtime("rounds", call.general(), site=site)),
        py.assign(counted, py.constant(False)),
    ]
    works = py.every([call.intact.test, py.keep(rounds, numbers)])
    low.emit(py.if_(works, [py.assign(counted, py.constant(None))], listed))


def visit(
    low: Lowering,
    node: tree.ForIn,
    rounds: str,
    counted: str,
    item: Shape | None,
    short: _ShortRounds | None = None,
) -> None:
    """Run the body for what is left of the iterator `rounds`."""
    element, name, knowledge = low.temporary(), node.variable.name, low.frame.knowledge
    is_range = _is_range(low, node.items)
    if is_range and low.hot:
        is_counted = {counted: Known(type(None))}
        low.emit(*knowledge.require(is_counted))
        knowledge.facts.update(is_counted)
    loop = _Loop(low, node)
    low.open()
    low.variables.declare(name, held_in(element))
    binding = low.close()
    # In optimised code `for` itself binds a variable that needs no more than that.
    if low.hot and len(binding) == 1 and (storage := py.target_of(binding[0])):
        element, binding = storage, []
    low.emit(*([short.refresh(element)] if short else ()), *binding)
    if low.hot:
        low.learn(
            name, _numbers(node.items) if is_range else None, Shape(int) if is_range else item
        )
    block(low, node.body, DROP)
    loop.end_round()
    body = loop.close()
    knowledge.facts.pop(counted, None)
    if handover := loop.handover(py.load(rounds), py.load(counted) if is_range else py.constant(0)):
        following = py.keep(element, py.runtime("next", py.load(rounds), py.load(names.UNBOUND)))
        is_over = py.compare(following, py.IS, py.load(names.UNBOUND))
        low.emit(py.forever([*handover, py.if_(is_over, [py.break_()]), *body]))
    else:
        loop.emit(partial(py.for_, element, py.load(rounds)), body)


def _numbers(call: tree.Expression) -> Known:
    """The bounds of what `counting` gives for this call of `range`."""
    assert type(call) is tree.Call
    start, count = call.arguments[0], len(call.arguments)
    is_upward = count == 1 or (count == 2 and type(start) is tree.Literal)
    return Known(int, 0 if is_upward else -names.LARGEST_COUNTED, names.LARGEST_COUNTED)
