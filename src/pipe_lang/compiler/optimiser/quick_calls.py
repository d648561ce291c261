"""Calls in optimised code: of builtins, of structs, and of functions that were seen before."""

import ast

from pipe_lang.compiler import appending, calls, names
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.calls import Prepared
from pipe_lang.compiler.emitter import DROP, Destination
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Known, Operand, Quick, derived, held_in
from pipe_lang.compiler.optimiser import inlining, intrinsics
from pipe_lang.compiler.optimiser.callees import builtin_named, prepare_builtin
from pipe_lang.compiler.optimiser.mutations import MUTATIONS, mutate
from pipe_lang.syntax import tree
from pipe_lang.values import Struct


def call(low: Lowering, node: tree.Call) -> Operand:
    name = builtin_named(low, node)
    if (name, len(node.arguments)) in MUTATIONS:
        mutate(low, name, node, result := low.temporary())
        return held_in(result)
    if recipe := intrinsics.RECIPES.get((name, len(node.arguments))):
        builtin = prepare_builtin(low, name, node, node.arguments)
        if quick := recipe(low, *builtin.arguments):
            quick = derived(quick.code, quick.known, builtin.intact, quick)
        shape = intrinsics.result_shape(name, builtin.arguments)
        return Operand(builtin.general(), quick=quick, shape=shape)
    prepared = _prepare(low, node, DROP)
    if name:
        return prepared.call()._replace(shape=intrinsics.result_shape(name, prepared.arguments))
    # A local often gets another function. That must not send the whole expression the slow way.
    is_local = type(node.callee) is tree.Name and not low.variables.is_in_module(node.callee.name)
    return low.finish(prepared.call()) if is_local else prepared.call()


def call_into(low: Lowering, node: tree.Call, destination: Destination) -> None:
    # A call that could be a tail call must be seen to be one.
    name = "" if calls.tail_caller(low, node.callee, destination) else builtin_named(low, node)
    if (name, len(node.arguments)) in MUTATIONS:
        mutate(low, name, node, destination)
    elif name:
        low.deliver_operand(call(low, node), destination)
    else:
        calls.finish(low, node.callee, _prepare(low, node, destination), destination)


def _prepare(low: Lowering, node: tree.Call, destination: Destination) -> Prepared:
    written, count = node.callee, len(node.arguments)
    if type(written) is tree.Name and (identifier := low.variables.storage_of(written.name)):
        in_module = low.variables.is_in_module(written.name)
        if fields := fields_made(low, node):
            return _construction(low, node, written, fields)
        running = calls.tail_caller(low, written, destination)
        if running and names.written_name(running.name) == written.name:
            return _own_tail_call(low, node, written)
        if (link := low.links.get(identifier)) and link.parameter_count == count:
            is_simple = link.definition and inlining.is_self_contained(link.definition)
            if is_simple or not in_module:
                return _linked(low, node, written, identifier, bool(is_simple))
    return calls.prepare(low, node, node.arguments, destination)


def _own_tail_call(low: Lowering, node: tree.Call, written: tree.Name) -> Prepared:
    site = low.site(node)
    if low.variables.is_in_module(written.name):
        value, callee = calls.hold_module_callee(low, written)
    else:
        held = low.hold(low.variables.read(written.name, written))
        value, callee = held.code, calls.checked(low, held, "callee", site)
    return Prepared(callee, appending.last_arguments(low, node.arguments), site, value)


def fields_made(low: Lowering, node: tree.Call) -> list[str]:
    """The fields of the struct that this call most likely makes, if it gives them all."""
    if type(node.callee) is not tree.Name or not low.variables.is_in_module(node.callee.name):
        return []
    shape = low.variables.shapes.get(names.VARIABLE + node.callee.name)
    fields = shape.layout.split() if shape else []
    return fields if len(fields) == len(node.arguments) else []


def instance(
    definition: ast.expr, fields: list[str], arguments: list[Operand], values: ast.expr
) -> Quick:
    """`values` is a new map from `fields` to the `arguments`, which must be held."""
    made = py.runtime("instance", definition, py.constant(" ".join(fields)), values)
    quick = Quick((), made, Known(Struct), may_miss=True)
    for each in arguments:
        if not each.kind:
            quick = quick.provided(py.has_type(each.code, "Future", py.IS_NOT))
    return quick


def _construction(low: Lowering, node: tree.Call, name: tree.Name, fields: list[str]) -> Prepared:
    site = low.site(node)
    definition, callee = calls.hold_module_callee(low, name)
    arguments = [low.hold(each) for each in low.values(node.arguments)]
    values = py.dict_of(fields, [each.code for each in arguments])
    quick = instance(definition, fields, arguments, values)
    return Prepared(callee, arguments, site, definition, quick)


def _linked(
    low: Lowering, node: tree.Call, written: tree.Name, identifier: str, is_simple: bool
) -> Prepared:
    link, site = low.links[identifier], low.site(node)
    low.used_links.add(identifier)

    def is_linked(value: ast.expr) -> ast.expr:
        return py.compare(value, py.IS, py.load(f"{names.LINK}{link.number}"))

    if low.variables.is_in_module(written.name):
        value, callee = calls.hold_module_callee(low, written)
    else:
        held = low.hold(low.variables.read(written.name, written))
        value, twin = held.code, py.load(f"{names.LINK_CALLEE}{link.number}")
        callee = py.choose(is_linked(value), twin, calls.checked(low, held, "callee", site))
    if not is_simple:
        return Prepared(callee, low.values(node.arguments), site, value)
    assert link.definition
    arguments = [each if each.reuse else low.hold(each) for each in low.operands(node.arguments)]
    if body := inlining.inlined(low, link.definition, arguments, link.shapes):
        body = derived(body.code, body.known, Quick((), value).provided(is_linked(value)), body)
    return Prepared(callee, arguments, site, value, body)
