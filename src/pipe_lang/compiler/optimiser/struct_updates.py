"""`b: Buffer (b.text ++ piece)`, in time that does not grow with the field.

A struct cannot change, so the new one is made with an empty field. Once the variable has let go of
the old one, the string is extended as in `appending`, and put in before anything else can run.
"""

from pipe_lang.compiler import calls
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.appending import Extension, joins_text
from pipe_lang.compiler.emitter import Destination
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Operand, held_in, literal
from pipe_lang.compiler.optimiser import quick_calls
from pipe_lang.syntax import tree


def rebuild(low: Lowering, node: tree.Assign, destination: Destination) -> bool:
    """Lower the assignment, if it makes a struct with a longer field than the variable's."""
    call, variables = node.value, low.variables
    if type(call) is not tree.Call or type(call.callee) is not tree.Name:
        return False
    fields, storage = quick_calls.fields_made(low, call), variables.storage_of(node.name)
    growing = next((each for each in call.arguments if _extends(low, each, node.name)), None)
    if not (storage and growing and len(set(fields)) == len(call.arguments)):
        return False
    assert type(growing) is tree.Binary
    site = low.site(call)
    arguments: list[Operand] = []
    definition, callee = calls.hold_module_callee(low, call.callee)
    for name, written in zip(fields, call.arguments, strict=True):
        if written is growing:
            extension, key, at = Extension(low, growing), py.constant(name), len(arguments)
            extension.join_pieces()
        arguments.append(literal("") if written is growing else low.hold(low.value(written)))
    entries, made, given = low.temporary(), low.temporary(), [each.code for each in arguments]
    instance = quick_calls.instance(definition, fields, arguments, py.load(entries))
    quick = [
        py.assign(entries, py.dict_of(fields, given)),
        py.assign_each([made, storage], instance.code),
        extension.in_place(),
        py.assign_item(py.load(entries), key, py.load(extension.text)),
    ]
    general = py.call(callee, [*given[:at], extension.general(), *given[at + 1 :]], site)
    low.either(instance.provided(extension.are_strings()), quick, [py.assign(made, general)])
    variables.assign(node.name, held_in(made))
    if destination:
        low.deliver(py.load(made), destination)
    low.emit(py.assign_each([entries, made, extension.text], py.constant(None)))
    return True


def _extends(low: Lowering, argument: tree.Expression, variable: str) -> bool:
    match argument:
        case tree.Binary(first=tree.Field(target=tree.Name() as held) as field):
            return held.name == variable and joins_text(low, argument, held, field.name)
    return False
