"""Statements that bind names: assignments, enums, structs and imports."""

from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.emitter import Destination
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Operand, literal
from pipe_lang.syntax import tree


def assign(low: Lowering, node: tree.Assign, destination: Destination) -> None:
    value = low.value(node.value)
    if destination:
        value = low.hold(value)
    low.variables.assign(node.name, value)
    if destination:
        low.deliver(value.code, destination)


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
