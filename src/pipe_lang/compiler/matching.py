"""`match`."""

import ast
from collections.abc import Callable
from functools import partial

from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.blocks import Alternatives
from pipe_lang.compiler.emitter import Destination, Rung
from pipe_lang.compiler.expressions import condition
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Known, Operand, derived
from pipe_lang.compiler.optimiser import integers
from pipe_lang.compiler.survey import arm_names
from pipe_lang.syntax import tree
from pipe_lang.values import INT_MAX


def match(low: Lowering, node: tree.Match, destination: Destination) -> None:
    if id(node) in low.survey.matches_with_closures:
        # A closure keeps the arm's variables, so each run of the match needs new ones.
        low.region(lambda inner: _match(low, node, inner), destination)
    else:
        _match(low, node, destination)


def _match(low: Lowering, node: tree.Match, destination: Destination) -> None:
    value = low.settled(low.value(node.subject), low.site(node.subject))
    held, fits, undecided = low.temporary(), low.temporary(), low.temporary()
    low.emit(py.assign(held, value.code))
    subject = py.load(held)
    has_closures = id(node) in low.survey.matches_with_closures
    alternatives = Alternatives(low)
    rungs = []
    for arm in node.arms:
        low.open()
        test = _any_pattern(low, arm, subject, fits)
        own = set(arm_names(arm))
        variables = low.variables.enter(arm, own, low.frame, own if has_closures else ())
        low.open()
        for name, part in _bindings(arm, subject):
            if name != "_":
                low.variables.store(variables[name], part)
        if arm.guard:
            _attempt(low, fits, partial(condition, low, arm.guard))
            low.emit(py.if_(test, low.close(), [py.assign(fits, py.constant(False))]))
            test, bindings = py.load(fits), []
        else:
            bindings = low.close()
        rungs.append(Rung(low.close(), test, bindings + alternatives.branch(arm.body, destination)))
        low.variables.leave()
    low.ladder(rungs, alternatives.branch(None, destination), undecided)
    alternatives.join_facts()


def _any_pattern(low: Lowering, arm: tree.Arm, subject: ast.expr, fits: str) -> ast.expr:
    tests = [_infallible_test(pattern, subject) for pattern in arm.patterns]
    if all(tests):
        return py.either([test for test in tests if test])
    for position, (pattern, test) in enumerate(zip(arm.patterns, tests, strict=True)):
        low.open()
        if test:
            low.emit(py.assign(fits, test))
        else:
            assert isinstance(pattern, tree.ValuePattern)
            _try_value(low, pattern, subject, fits)
        attempt = low.close()
        low.emit(*([py.if_(py.negation(py.load(fits)), attempt)] if position else attempt))
    return py.load(fits)


def _try_value(low: Lowering, pattern: tree.ValuePattern, subject: ast.expr, fits: str) -> None:
    def lower_test() -> ast.expr:
        (value,) = low.operands([pattern.value])
        general = Operand(py.runtime("matches", subject, value.code), bool)
        kind = value.likely
        if low.hot and kind in (int, str) and (wanted := low.as_kind(value, kind)):
            wanted = wanted.after_pause() if kind is str else integers.fitted(low, wanted)
            is_equal = py.compare(subject, ast.Eq(), wanted.code)
            code = py.every([is_equal, py.has_type(subject, kind.__name__)])
            return low.finish(general._replace(quick=derived(code, Known(bool), wanted))).code
        return general.code

    _attempt(low, fits, lower_test)


def _attempt(low: Lowering, fits: str, lower_test: Callable[[], ast.expr]) -> None:
    """Set `fits` by a test in which an error only means no."""
    mark, in_use = low.variables.mark(), low.frame.temporaries
    low.open_guarded()
    low.emit(py.assign(fits, lower_test()))
    low.emit(py.try_(low.close_guarded(), py.assign(fits, py.constant(False))))
    low.variables.forget_since(mark)
    low.frame.temporaries = in_use


def _infallible_test(pattern: tree.Pattern, subject: ast.expr) -> ast.expr | None:
    match pattern:
        case tree.Wildcard():
            return py.constant(True)
        case tree.ListPattern(items=items, rest=rest):
            order = ast.GtE() if items or rest else ast.Eq()
            fits = py.compare(py.runtime("len", subject), order, py.constant(len(items)))
            return py.every([py.has_type(subject, "list"), fits])
        case tree.MapPattern(entries=entries):
            present = [py.compare(py.constant(key), ast.In(), subject) for key, _ in entries]
            return py.every([py.has_type(subject, "dict"), *present])
        case tree.ValuePattern(value=tree.Literal(value=value)):
            if value is None or type(value) is bool:
                return py.compare(subject, py.IS, py.constant(value))
            return py.every([py.equals(subject, value), py.has_type(subject, type(value).__name__)])
    return None


def _bindings(arm: tree.Arm, subject: ast.expr) -> list[tuple[str, ast.expr]]:
    bound = [(arm.binding.name, subject)] if arm.binding else []
    pattern = arm.patterns[0]
    if isinstance(pattern, tree.ListPattern):
        for index, each in enumerate(pattern.items):
            bound.append((each.name, py.item(subject, py.constant(index))))
        if pattern.rest:
            bounds = py.constant(len(pattern.items)), py.constant(INT_MAX)
            bound.append((pattern.rest.name, py.runtime("part", subject, *bounds)))
    elif isinstance(pattern, tree.MapPattern):
        bound += [(each.name, py.item(subject, py.constant(key))) for key, each in pattern.entries]
    return bound
