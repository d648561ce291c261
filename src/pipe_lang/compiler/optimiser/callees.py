"""The builtin that a call names, for calls that may not need to run it."""

import ast
from collections.abc import Sequence

from pipe_lang.compiler import names
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Operand, Quick, Test
from pipe_lang.records import NamedTuple
from pipe_lang.syntax import tree


class Intrinsic(NamedTuple):
    callee: ast.expr
    # Its test holds if the callee was the builtin.
    intact: Quick
    arguments: list[Operand]
    site: int

    def general(self, *more: ast.expr) -> ast.expr:
        return py.call(self.callee, [*(each.code for each in self.arguments), *more], self.site)


def builtin_named(low: Lowering, node: tree.Expression) -> str:
    """The name of the builtin that the call `node` most likely calls, or ""."""
    if type(node) is not tree.Call or type(node.callee) is not tree.Name:
        return ""
    name = node.callee.name
    is_likely = name in low.builtins and name not in low.rebound and name not in low.substitutes
    return name if is_likely and low.variables.is_in_module(name) else ""


def intact(name: str) -> Quick:
    """Its test holds while the module has not rebound the builtin's name."""
    return _provided(names.INTACT + name)


def _provided(flag: str) -> Quick:
    return Quick((Test(py.load(flag), flag),), py.load(flag))


def prepare_builtin(
    low: Lowering,
    name: str,
    node: tree.Call,
    written: Sequence[tree.Expression],
    *,
    hold: bool = False,
) -> Intrinsic:
    """With `hold`, all of it is evaluated now."""
    site = low.site(node)
    callee, flag = low.variables.module_callee(name, node.callee), names.INTACT + name
    low.open()
    arguments = [low.hold(low.value(each)) for each in written] if hold else low.operands(written)
    if (setup := low.close()) or hold:
        # The callee is read before the arguments, which may rebind its name.
        low.reuse_no_temporaries()
        callee = low.hold_callee(callee)
        low.emit(py.assign(held := low.temporary(), py.load(flag)), *setup)
        flag = held
    return Intrinsic(callee, _provided(flag), arguments, site)
