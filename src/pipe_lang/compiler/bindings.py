"""Statements that bind names: assignments, enums, structs and imports."""

import ast

from pipe_lang.compiler import integers
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.appending import append
from pipe_lang.compiler.emitter import Destination
from pipe_lang.compiler.lowering import Lowering, shape_after
from pipe_lang.compiler.operands import Known, Operand, literal
from pipe_lang.syntax import tree


def assign(low: Lowering, node: tree.Assign, destination: Destination) -> None:
    if low.hot and append(low, node, destination):
        return
    if low.hot and not destination:
        _assign_quickly(low, node)
        return
    value = low.value(node.value)
    if destination:
        value = low.hold(value)
    low.variables.assign(node.name, value)
    if destination:
        low.deliver(value.code, destination)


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
    is_certain = not quick.may_miss and all(test.key == knowledge.flag for test in quick.tests)
    is_worth_it = is_likely and low.usage and low.usage.gains(name)
    known = quick.known if variables.tracked(name) and (is_certain or is_worth_it) else None
    if known and not is_certain:
        general.append(knowledge.set_flag(False))
    if quick.code is value.code and (is_certain or not known):
        low.emit(*general)
    else:
        low.either(quick, if_quick, general)
    low.learn(name, known, shape_after(value))


def enum(low: Lowering, node: tree.Enum, destination: Destination) -> None:
    for number, member in enumerate(node.members):
        low.variables.declare(member.name, literal(number))
    low.deliver_nil(destination)


def struct(low: Lowering, node: tree.Struct, destination: Destination) -> None:
    fields = py.tuple_of([py.constant(field.name) for field in node.fields])
    values = low.values([field.default for field in node.fields if field.default])
    keys = [field.name for field in node.fields if field.default]
    defaults = py.dict_of(keys, [each.code for each in values])
    made = low.hold(Operand(py.runtime("struct_type", py.constant(node.name), fields, defaults)))
    low.variables.declare(node.name, made)
    if destination:
        low.deliver(made.code, destination)


def import_(low: Lowering, node: tree.Import, destination: Destination) -> None:
    path, site = py.constant(node.path), low.site(node)
    own = low.variables.of_function()
    if node.alias:
        low.variables.declare(node.alias.name, Operand(py.runtime("import_map", path, site=site)))
    elif own is None:
        low.emit(py.evaluate(py.runtime("import_all", path, site=site)))
    else:
        public = low.hold(Operand(py.runtime("import_map", path, site=site))).code
        mark = low.variables.mark()
        for name, variable in own.items():
            value = py.runtime("imported", public, py.constant(name), low.variables.raw(variable))
            low.variables.store(variable, value)
        low.variables.forget_since(mark)
    low.deliver_nil(destination)


def export(low: Lowering, node: tree.Export, destination: Destination) -> None:
    low.into(node.declaration, destination)
