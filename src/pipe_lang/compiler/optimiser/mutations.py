"""`push`, `pop` and `set` in optimised code. The rules of `intrinsics` hold here too."""

import ast

from pipe_lang.compiler import appending, lookups
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.emitter import Destination
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Operand, Quick, derived
from pipe_lang.compiler.optimiser import integers
from pipe_lang.compiler.optimiser.callees import Intrinsic, prepare_builtin
from pipe_lang.syntax import tree

# By name and number of arguments.
MUTATIONS = frozenset({("push", 2), ("pop", 1), ("set", 3)})


def mutate(low: Lowering, name: str, node: tree.Call, destination: Destination) -> None:
    if name == "set" and appending.extends_entry(low, node):
        _extend_entry(low, node, destination)
        return
    call = prepare_builtin(low, name, node, node.arguments)
    target, *others = call.arguments
    # The result may be wanted from within a Python loop or `try` of our own, so it waits here.
    result = low.temporary() if destination else ""
    case = None
    if name == "set":
        case = _set(low, call, result, low.as_any(others[1]))
    elif items := low.as_kind(target, list):
        case = _push(low, items, others[0], result) if others else _pop(items, result)
    general = py.assign(result, call.general()) if result else py.evaluate(call.general())
    if case:
        low.either(derived(case[0].code, None, call.intact, case[0]), case[1], [general])
    else:
        low.emit(general)
    if result:
        low.deliver(py.load(result), destination)


# What must hold, and what to do then. Only the last step may have an effect that is seen.
_Case = tuple[Quick, list[ast.stmt]]


def _push(low: Lowering, items: Quick, value: Operand, result: str) -> _Case:
    item = integers.fitted(low, low.as_any(value))
    steps = [py.assign(result, items.code)] if result else []
    push = py.runtime("append", py.load(result) if result else items.code, item.code)
    return derived(push, None, items, item), [*steps, py.evaluate(push)]


def _pop(items: Quick, result: str) -> _Case:
    taken = py.runtime("take_last", items.code)
    step = py.assign(result, taken) if result else py.evaluate(taken)
    return items._replace(may_miss=True), [step]


def _set(low: Lowering, call: Intrinsic, result: str, value: Quick) -> _Case | None:
    found = lookups.place(low, *call.arguments[:2])
    if found is None or found[0].kind is str:
        return None
    (container, key), value = found, integers.fitted(low, value)
    if container.kind is dict and type(key.code) is not ast.Constant:
        key = key.after_pause()
    steps = []
    if result or type(container.code) is not ast.Name:
        steps.append(py.assign(held := result or low.temporary(), container.code))
        container = container._replace(code=py.load(held))
    steps.append(py.assign_item(container.code, key.code, value.code))
    case = derived(value.code, None, container, key, value)
    return case._replace(may_miss=case.may_miss or container.kind is list), steps


def _extend_entry(low: Lowering, node: tree.Call, destination: Destination) -> None:
    """`set m key (m[key] ++ piece)`: the entry lets go of the string while it is extended."""
    chain = node.arguments[2]
    assert type(chain) is tree.Binary
    call = prepare_builtin(low, "set", node, node.arguments[:2], hold=True)
    extension = appending.Extension(low, chain)
    text = py.load(extension.text)
    extension.join_pieces()
    result = low.temporary()
    general = [
        py.assign(extension.text, extension.general()),
        py.assign(result, call.general(text)),
    ]
    if case := _set(low, call, result, Quick((), py.constant(""))):
        tests, release = case
        store = py.assign_item(py.load(result), call.arguments[1].code, text)
        both = derived(text, None, call.intact, tests).provided(extension.are_strings())
        low.either(both, [*release, extension.in_place(), store], general)
    else:
        low.emit(*general)
    low.emit(extension.let_go())
    if destination:
        low.deliver(py.load(result), destination)
