"""Classes of named fields that are quick to define, for the modules that every script loads.

`typing.NamedTuple` and `dataclasses` compile source for each class, and the latter loads `inspect`.
Together that took as long as two starts of Python. Other modules may use either as they like.
"""

from collections.abc import Callable
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast, dataclass_transform

T = TypeVar("T")


class _Fresh:
    def __init__(self, make: Callable[[], object]) -> None:
        self.make = make


def fresh(make: Callable[[], T]) -> T:
    """A default that is made anew for each record."""
    return cast(T, _Fresh(make))


def _arranged(kind: Any, given: tuple[object, ...], named: dict[str, object]) -> list[object]:
    """A value for each field, in order. Takes what it uses out of `named`."""
    values, defaults = list(given), kind._field_defaults
    for name in kind._fields[len(given) :]:
        if name in named:
            values.append(named.pop(name))
        elif name in defaults:
            default = defaults[name]
            values.append(default.make() if type(default) is _Fresh else default)
        else:
            raise TypeError(f"{kind.__name__} needs a value for '{name}'")
    if named or len(values) != len(kind._fields):
        raise TypeError(f"{kind.__name__} takes one value for each of {', '.join(kind._fields)}")
    return values


def _spelled(record: Any) -> str:
    fields = ", ".join(f"{name}={getattr(record, name)!r}" for name in record._fields)
    return f"{type(record).__name__}({fields})"


class _DataclassFields:
    """Lets `dataclasses.replace` and `fields` take a record, at a cost only to their callers."""

    def __get__(self, _record: object, kind: Any) -> object:
        import dataclasses

        if "_twin" not in vars(kind):
            kind._twin = dataclasses.make_dataclass(kind.__name__, kind._fields)
        return kind._twin.__dataclass_fields__


@dataclass_transform(frozen_default=True)
class Record:
    """A dataclass, frozen unless it says `frozen=False`. With `eq=False` it equals only itself."""

    if TYPE_CHECKING:
        _fields: ClassVar[tuple[str, ...]]
        _field_defaults: ClassVar[dict[str, Any]]

        def __init_subclass__(cls, **options: bool) -> None: ...

    else:
        _fields, _field_defaults = (), {}
        __dataclass_fields__ = _DataclassFields()
        __repr__ = _spelled

        def __init_subclass__(cls, *, frozen=True, eq=True, kw_only=False):
            """`kw_only` is for the type checker."""
            inherited = (name for base in cls.__bases__ for name in getattr(base, "_fields", ()))
            cls._fields = cls.__match_args__ = (*dict.fromkeys([*inherited, *cls.__annotations__]),)
            cls._field_defaults = {n: getattr(cls, n) for n in cls._fields if hasattr(cls, n)}
            if frozen:
                cls.__setattr__ = cls.__delattr__ = _refuse_change
            if eq:
                values = attrgetter("__class__", *cls._fields)
                cls.__eq__ = lambda a, b: type(a) is type(b) and values(a) == values(b)
                cls.__hash__ = (lambda record: hash(values(record))) if frozen else None

        def __init__(self, /, *given, **named):
            if named or len(given) != len(self._fields):
                given = _arranged(type(self), given, named)
            vars(self).update(zip(self._fields, given, strict=True))


def _defaults(kind: type, fields: tuple[str, ...]) -> dict[str, object]:
    return {name: vars(kind)[name] for name in fields if name in vars(kind)}


def _refuse_change(record: object, name: str, *_: object) -> None:
    raise AttributeError(f"cannot change '{name}': a {type(record).__name__} is frozen")


if TYPE_CHECKING:
    from dataclasses import replace as replace
    from typing import NamedTuple as NamedTuple
else:

    def replace(record, /, **changes):
        """A copy of a `Record`, with some fields changed."""
        values = [changes.pop(name, getattr(record, name)) for name in record._fields]
        return type(record)(*values, **changes)

    class _Tuple(tuple):
        __slots__ = ()
        __repr__ = _spelled

        def __new__(cls, /, *given, **named):
            if named or len(given) != len(cls._fields):
                given = _arranged(cls, given, named)
            return tuple.__new__(cls, given)

        def __getnewargs__(self):
            return tuple(self)

        def _replace(self, /, **changes):
            values = list(map(changes.pop, self._fields, self))
            return type(self)(*values, **changes)

        def _asdict(self):
            return dict(zip(self._fields, self, strict=True))

    class _TupleMaker(type):
        def __new__(cls, name, bases, body):
            kind = type(name, (_Tuple,), body | {"__slots__": ()})
            kind._fields = kind.__match_args__ = fields = tuple(kind.__annotations__)
            kind._field_defaults = _defaults(kind, fields)
            for index, field in enumerate(fields):
                setattr(kind, field, property(itemgetter(index)))
            return kind

    NamedTuple = type.__new__(_TupleMaker, "NamedTuple", (), {})
