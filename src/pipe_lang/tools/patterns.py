"""Schema validators whose patterns cannot hang.

RE2 runs a pattern in linear time. What it cannot run, such as lookaround and backreferences, goes
to the `regex` package with a time limit.
"""

import math
import re
import threading
import time
from types import FunctionType
from typing import Any

import jsonschema
from jsonschema import validators
from referencing import Registry

from pipe_lang.cancellation import checkpoint
from pipe_lang.values import encode

# Processor time for all the patterns of one call that RE2 cannot run.
MAX_SECONDS = 1.0
# The time limit does not cover compiling, where each item takes some 400 bytes.
_MAX_ITEMS = 100_000
_TOKEN = re.compile(r"\\.|\[\^?+\]?+(?:\\.|[^\]\\])*+\]?|\{[0-9]+|.", re.DOTALL)
# Comments, nested classes and flags can hide from `_TOKEN` what a repeat applies to.
_HIDING_SYNTAX = re.compile(r"\(\?#|\(\?\w*[xV]|\[:|\(\?[\w-]*\)[{+]")
_KEYWORDS = ("patternProperties", "additionalProperties", "unevaluatedProperties")


class TooSlow(Exception):
    """A pattern ran out of time. The text is the pattern."""


class Patterns:
    """The matcher for one schema. A server checks its own patterns that RE2 cannot run."""

    def __init__(self, *, is_own: bool) -> None:
        self._is_own = is_own
        self._of_call = threading.local()
        self._dialects: dict[type, Any] = {}

    def start_call(self) -> None:
        self._of_call.seconds_left = MAX_SECONDS

    def search(self, pattern: str, text: str) -> bool:
        """Raises TooSlow, or re.error."""
        import re2  # type: ignore[import-untyped]

        options = re2.Options()
        options.log_errors = False
        try:
            return bool(re2.compile(encode(pattern), options).search(encode(text)))
        except re2.error:
            return not self._is_own or self._search_with_time_limit(pattern, text)

    def guarded(self, dialect: Any) -> Any:
        """The validator class, with this as its matcher."""
        if dialect not in self._dialects:
            namespaces: dict[str, dict[str, Any]] = {}
            keywords = {
                name: self._rebound(dialect.VALIDATORS[name], namespaces)
                for name in _KEYWORDS
                if name in dialect.VALIDATORS
            }
            extend: Any = validators.extend
            guarded = extend(dialect, keywords | {"pattern": self._pattern})
            evolve = guarded.evolve
            guarded.evolve = lambda validator, **changes: self._reguard(
                evolve(validator, **changes)
            )
            self._dialects |= {dialect: guarded, guarded: guarded}
        return self._dialects[dialect]

    def _reguard(self, validator: Any) -> Any:
        """At a `$schema` the library switches to its own class, which must be guarded too."""
        checkpoint()
        if (guarded := self.guarded(type(validator))) is type(validator):
            return validator
        return guarded(validator.schema, registry=Registry(), _resolver=validator._resolver)

    def _rebound(
        self, function: FunctionType, namespaces: dict[str, dict[str, Any]]
    ) -> FunctionType:
        """A copy of the library's function that sees this as `re`: there is no setting for it."""
        if (namespace := namespaces.get(function.__module__)) is None:
            namespace = namespaces[function.__module__] = function.__globals__ | {"re": self}
            for name, value in function.__globals__.items():
                if isinstance(value, FunctionType) and name.startswith("find_"):
                    namespace[name] = self._rebound(value, namespaces)
        return FunctionType(function.__code__, namespace)

    def _pattern(self, _validator: Any, pattern: str, instance: Any, _schema: Any) -> list[Any]:
        if not isinstance(instance, str) or self.search(pattern, instance):
            return []
        return [jsonschema.ValidationError(f"must match the pattern {pattern}")]

    def _search_with_time_limit(self, pattern: str, text: str) -> bool:
        import regex

        if self._of_call.seconds_left <= 0 or _compiled_size(pattern) > _MAX_ITEMS:
            raise TooSlow(pattern)
        started = time.thread_time()
        try:
            compiled = regex.compile(pattern)
            return bool(compiled.search(text, timeout=self._of_call.seconds_left))
        except (TimeoutError, MemoryError):
            raise TooSlow(pattern) from None
        except (regex.error, ValueError, KeyError, OverflowError) as error:
            raise re.error(str(error)) from None
        finally:
            self._of_call.seconds_left -= time.thread_time() - started


def _compiled_size(pattern: str) -> float:
    """An upper bound. `regex` copies a repeated item once for each time that it must match."""
    if _HIDING_SYNTAX.search(pattern):
        # Assume that all the repeats are nested. A count may even have a comment between digits.
        counts = re.findall(r"\{([0-9]*)([\s#]?)|\+", pattern)
        copies = (math.inf if gap else float(count or 1) + 1 for count, gap in counts)
        return len(pattern) * math.prod(copies)
    open_groups, last_item = [1.0], 1.0
    for token in _TOKEN.findall(pattern):
        if token == "(":
            open_groups.append(1.0)
        elif token == "+" or token.startswith("{"):
            open_groups[-1] += last_item * max(float(token[1:] or 1), 1)
        else:
            last_item = open_groups.pop() if token == ")" and len(open_groups) > 1 else 1.0
            open_groups[-1] += last_item
    return sum(open_groups)
