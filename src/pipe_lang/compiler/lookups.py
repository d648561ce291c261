"""Indexes, fields and slices."""

import ast

from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Known, Operand, Quick, derived, literal
from pipe_lang.compiler.optimiser import integers
from pipe_lang.compiler.optimiser.shapes import Shape
from pipe_lang.syntax import tree
from pipe_lang.values import INT_MAX, Struct


def index(low: Lowering, node: tree.Index) -> Operand:
    target, key = low.operands([node.target, node.key])
    general = py.runtime("index", target.code, key.code, site=low.site(node))
    if not low.hot:
        return Operand(general)
    return Operand(
        general, quick=element(low, target, key, is_index=True), shape=shape_within(target, key)
    )


def field(low: Lowering, node: tree.Field) -> Operand:
    (target,), name = low.operands([node.target]), literal(node.name)
    general = py.runtime("field", target.code, name.code, site=low.site(node))
    kind = Struct if target.likely is Struct else dict
    if not (low.hot and (record := _container(low, target, kind))):
        return Operand(general)
    entries = py.runtime("fields_of", record.code) if kind is Struct else record.code
    if type(record.code) is ast.Name and record.code.id in low.frame.struct_fields:
        entries = py.load(low.frame.struct_fields[record.code.id])
    quick = Quick(record.tests, py.item(entries, name.code), may_miss=True)
    return Operand(general, quick=quick, shape=shape_within(target, name))


def part(low: Lowering, node: tree.Slice) -> Operand:
    start = node.start or tree.Literal(node.line, node.column, 0)
    end = node.end or tree.Literal(node.line, node.column, INT_MAX)
    operands = low.operands([node.target, start, end])
    general = py.runtime("part", *[each.code for each in operands], site=low.site(node))
    quick = section(low, *operands) if low.hot else None
    return Operand(general, object, quick=quick, shape=operands[0].shape)


def container_kind(target: Operand, key: Operand) -> type:
    if target.likely in (list, dict, str):
        return target.likely
    return dict if key.likely is str else list


def place(low: Lowering, target: Operand, key: Operand) -> tuple[Quick, Quick] | None:
    """The container and the key, provided that Python understands the key as Pipe does."""
    kind = container_kind(target, key)
    container, at = low.as_kind(target, kind), low.as_kind(key, str if kind is dict else int)
    if container is None or at is None:
        return None
    return container, at if kind is dict else integers.as_index(low, at)


def _container(low: Lowering, target: Operand, kind: type) -> Quick | None:
    """A likely type is not tested: Python refuses the field of any other, which is a miss."""
    if target.likely is kind and not target.is_literal:
        return low.as_any(target)
    return low.as_kind(target, kind)


def element(
    low: Lowering, target: Operand, key: Operand, *, is_index: bool = False
) -> Quick | None:
    if target.likely is list and is_index and (at := low.as_kind(key, int)):
        # No test of the list: whatever else takes such an index gives what Pipe does.
        items, at = low.as_any(target), integers.as_index(low, at)
        return derived(py.item(items.code, at.code), None, items, at)._replace(may_miss=True)
    if not (found := place(low, target, key)):
        return None
    container, at = found
    if container.kind is dict:
        return derived(py.runtime("entry", container.code, at.code), None, *found)
    known = Known(str) if container.kind is str else None
    return derived(py.item(container.code, at.code), known, *found)._replace(may_miss=True)


def section(low: Lowering, target: Operand, start: Operand, end: Operand) -> Quick | None:
    kind = list if target.likely is list else str
    sequence, first, last = (
        low.as_kind(target, kind),
        low.as_kind(start, int),
        low.as_kind(end, int),
    )
    if sequence is None or first is None or last is None:
        return None
    first, last = integers.at_least(low, first, 0), integers.at_least(low, last, 0)
    bounds = ast.Slice(first.code, last.code, lineno=py.NO_SITE, col_offset=0)
    return derived(py.item(sequence.code, bounds), Known(kind), sequence, first, last).after_pause()


def shape_within(target: Operand, key: Operand) -> Shape | None:
    if target.shape is None:
        return None
    if key.is_literal and isinstance(key.literal, str):
        return target.shape.fields.get(key.literal)
    return target.shape.item
