"""How a profile key is declared, and the readers that several groups of keys share."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, TypeVar

from pipe_lang.cancellation import MAX_GLOB_LENGTH, checkpoint
from pipe_lang.core.policy.secrets import Secrets
from pipe_lang.records import NamedTuple, Record
from pipe_lang.values import Value

T = TypeVar("T")
Group = TypeVar("Group", covariant=True)
# Each key in which a profile states too much, and what it states.
Widenings = Iterator[tuple[str, str]]
MAX_LISTED = 200


class Surroundings(Record):
    """What a profile's names are fixed against when it is registered."""

    cwd: str
    home: str
    real_path: Callable[[str], str]
    find_program: Callable[[str], str | None]
    variable: Callable[[str], str | None]
    fold_case: bool = False
    # What stands for a variable's value as a secret, or None if it is not set.
    placeholder: Callable[[str], str | None] = lambda _: None
    # A profile's map with the fragments that it includes merged in. Raises ValueError.
    with_fragments: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    # Reads a profile that is the value of a key. `parse_profile` sets it.
    inner_profile: Callable[[Mapping[str, Any]], Any] = lambda _: None


class ForChild(NamedTuple):
    """What a key means for a child process."""

    # "jail": the key is part of `launch.rights_of`, and a property test holds that.
    # "pipe": Pipe applies it from outside, when it starts, calls or watches the child.
    held_by: Literal["jail", "pipe"]
    meaning: str


class Key(NamedTuple):
    # From what a person wrote to the field's value. Raises ValueError.
    read: Callable[[Any, Surroundings], object]
    help: str
    child: ForChild
    default: object
    # The value as the trail shows it: a scalar, a list of strings, or a map of such lists.
    shown: Callable[[Any], object]
    # If `pipe check` cannot know the value, it leaves the key out, and these with it, so that it
    # claims neither too little nor too much. With None it ignores the whole profile.
    left_out_with: tuple[str, ...] | None


def listed(rules: Iterable[object]) -> list[str]:
    texts = list(dict.fromkeys(map(str, rules)))
    if len(texts) > MAX_LISTED:
        texts[MAX_LISTED:] = [f"... and {len(texts) - MAX_LISTED} more"]
    return texts


def _plainly(value: object) -> object:
    return listed(value) if isinstance(value, tuple | Mapping) else value


def key(
    read: Callable[[Any, Surroundings], object],
    help: str,
    *,
    child: ForChild,
    default: object = None,
    shown: Callable[[Any], object] = _plainly,
    left_out_with: tuple[str, ...] | None = (),
) -> Any:
    """Declare a field of a `KeyGroup`. The default stands for an omitted key."""
    return Key(read, help, child, default, shown, left_out_with)


class Entry(Protocol[Group]):
    """What a group may know of one entry into a profile. The chain's own class fits this."""

    @property
    def work_dir(self) -> str: ...

    @property
    def variables(self) -> Mapping[str, str | None]: ...

    @property
    def secrets(self) -> Secrets: ...

    @property
    def spent(self) -> float: ...

    @property
    def tool_calls(self) -> int: ...

    @property
    def marks(self) -> Mapping[str, str]: ...

    @property
    def profile(self) -> Group: ...

    @property
    def ceiling(self) -> str: ...

    @property
    def is_inspecting_ceiling(self) -> bool: ...

    @property
    def sandbox_folder(self) -> str: ...

    def roots(self, *, write: bool) -> tuple[str, ...]: ...


class KeyGroup(Record, eq=False):
    """Keys that belong together. An omitted key adds no limit and lifts none."""

    # The profile's name.
    name: str
    # The `Roster` that an operator states beside the keys. It is no key, so no program can.
    roster: Any = None

    if TYPE_CHECKING:
        KEYS: ClassVar[dict[str, Key]]

    def __init_subclass__(cls, **options: bool) -> None:
        own = {name: vars(cls).get(name) for name in cls.__annotations__}
        cls.KEYS = {n: k for base in cls.__bases__ for n, k in getattr(base, "KEYS", {}).items()}
        for name, declared in own.items():
            if not isinstance(declared, Key):
                raise TypeError(f"declare the profile key '{name}' with key(...)")
            cls.KEYS[name] = declared
            setattr(cls, name, declared.default)
        super().__init_subclass__(eq=False)

    @staticmethod
    def widenings(new: Entry[Any], old: Entry[Any]) -> Widenings:
        """What `new` states that `old` does not grant."""
        raise NotImplementedError

    @staticmethod
    def in_force(chain: Any) -> dict[str, Value]:
        """This group's part of `sandbox_info`, in which nil is no limit."""
        raise NotImplementedError


def meet(lists: Iterable[Sequence[T] | None], both: Callable[[T, T], T | None]) -> list[T] | None:
    """The rules that match what every list does. None, in or out, is no limit."""
    met: Sequence[T] | None = None
    for rules in lists:
        if met is None or rules is None:
            met = rules if met is None else met
        else:
            met = [rule for a in met for b in rules if (rule := both(a, b)) is not None]
    return None if met is None else list(dict.fromkeys(met))


def least(limits: Iterable[Any]) -> Any:
    """The tightest limit, or None. Like an omitted key, 0 is no limit."""
    return min(filter(None, limits), default=None)


def raises_limit(new: float | None, old: float | None) -> bool:
    return bool(old and new is not None and not 0 < new <= old)


def texts(rules: Iterable[object] | None) -> list[str] | None:
    return None if rules is None else [str(rule) for rule in rules]


def read_flag(value: Any, _: Surroundings) -> bool:
    if type(value) is not bool:
        raise ValueError("must be true or false")
    return value


def read_amount(value: Any, _: Surroundings) -> float:
    if type(value) not in (int, float) or not 0 <= value < 1e15:
        raise ValueError("must be a number, 0 or more")
    return float(value)


def read_text(value: Any) -> str:
    if type(value) is not str or not value.strip() or "\0" in value:
        raise ValueError("must be a string that is not empty")
    if len(value) > MAX_GLOB_LENGTH:
        raise ValueError(f"must be at most {MAX_GLOB_LENGTH} characters long")
    checkpoint()
    return value


def read_list(value: Any, parse: Callable[[str], T]) -> tuple[T, ...]:
    if not isinstance(value, list | tuple):
        raise ValueError('must be a list of strings, such as ["a", "b"]')
    entries = []
    for number, entry in enumerate(value, 1):
        try:
            entries.append(parse(read_text(entry)))
        except ValueError as problem:
            shown = f"'{entry}'" if type(entry) is str and len(entry) <= MAX_GLOB_LENGTH else number
            raise ValueError(f"entry {shown} is no valid rule: {problem}") from None
    return tuple(entries)


def split_home(text: str, where: Surroundings) -> tuple[str, str]:
    """A path, and the folder that it is relative to."""
    if text == "~" or text.startswith("~/"):
        return "./" + text[2:], where.home
    if text.startswith(("~", "$HOME", "${")):
        raise ValueError("only a leading ~/ is expanded; write the path out")
    return text, where.cwd


def read_path(value: Any, where: Surroundings) -> str:
    path, base = split_home(read_text(value), where)
    return where.real_path(posixpath.join(base, path))
