"""The builtins of one runtime: declarations bound to it, behind one check of their arguments."""

from collections.abc import Callable, Sequence
from types import FunctionType, MethodType, NoneType

from pipe_lang.cancellation import checkpoint
from pipe_lang.errors import Fault, PipeError
from pipe_lang.handles import Task
from pipe_lang.runtime.arguments import Kind, Mismatch
from pipe_lang.runtime.context import Context, Service
from pipe_lang.runtime.declaration import Declaration
from pipe_lang.runtime.signature import Parameter, Signature, signature_of
from pipe_lang.values import Builtin, Result, Struct, Value, settled, type_name

# The file name in the frame of a builtin's call. The function name there is the builtin's.
BUILTIN_FILENAME = "<builtin>"

_ABSENT = object()
_PLAIN_TYPES = frozenset(
    {NoneType, bool, int, float, str, bytes, list, dict, FunctionType, Builtin, Struct, Result}
)


class Builtins(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._bound: dict[str, Builtin] = {}

    def find(self, name: str) -> Builtin | None:
        if name not in self._bound and (declaration := self.context.declarations.get(name)):
            self._bound.setdefault(name, self._bind(declaration))
        return self._bound.get(name)

    def _bind(self, declaration: Declaration) -> Builtin:
        signature = signature_of(declaration)
        supplied = [
            self.task if kind is Task else self.context.service(kind) for kind in signature.supplied
        ]
        call = _entry(declaration, signature, supplied, self.task.threads.stopping)
        # Code of its own names it in traces, and lets CPython specialise it for this builtin.
        call.__code__ = call.__code__.replace(co_name=signature.name, co_filename=BUILTIN_FILENAME)
        return Builtin(signature.name, call, bare=declaration.bare)


def _entry(
    declaration: Declaration, signature: Signature, supplied: Sequence[object], stopping: object
) -> Callable[..., Value]:
    """Up to three arguments that need no conversion go straight through."""
    parameters = signature.parameters
    least, most = signature.least, signature.most
    function = declaration.function
    for leading in supplied:
        function = MethodType(function, leading)

    def passing(count: int) -> list[frozenset[type]]:
        if not least <= count <= most:
            return [frozenset()] * count
        return [_unchanged(parameters[min(i, len(parameters) - 1)].kind) for i in range(count)]

    def checked(given: tuple[Value, ...]) -> list[Value]:
        arguments = [each for each in given if each is not _ABSENT]
        if len(arguments) < least or (len(arguments) > most and not declaration.lenient):
            raise signature.wrong_count(len(arguments))
        return _converted(parameters, arguments[:most])

    (a_of_1,), (a_of_2, b_of_2), (a_of_3, b_of_3, c_of_3) = passing(1), passing(2), passing(3)

    def call(a: Value = _ABSENT, b: Value = _ABSENT, c: Value = _ABSENT, *more: Value) -> Value:
        if stopping:
            checkpoint()
        try:
            if b is _ABSENT:
                if type(a) in a_of_1:
                    return function(a)
            elif c is _ABSENT:
                if type(a) in a_of_2 and type(b) in b_of_2:
                    return function(a, b)
            elif type(a) in a_of_3 and type(b) in b_of_3 and type(c) in c_of_3 and not more:
                return function(a, b, c)
            # Not through the bound method, which would spend C stack on every callback.
            return declaration.function(*supplied, *checked((a, b, c, *more)))
        except Fault as fault:
            raise PipeError(f"{signature.name}: {fault.text}", hint=fault.hint) from fault

    return call


def _unchanged(kind: Kind) -> frozenset[type]:
    return _PLAIN_TYPES if object in kind.unchanged else frozenset(kind.unchanged)


def _converted(parameters: Sequence[Parameter], arguments: Sequence[Value]) -> list[Value]:
    converted = []
    for index, argument in enumerate(arguments):
        name, kind, _, _ = parameters[min(index, len(parameters) - 1)]
        try:
            converted.append(kind.convert(settled(argument) if kind.awaits else argument))
        except Mismatch:
            raise Fault(f"{name} must be {kind.description}, not {type_name(argument)}") from None
    return converted
